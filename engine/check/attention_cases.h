// The cases of each kind of body that attends.
#pragma once

#include <vector>

#include "engine/check/cases.h"

namespace shoal::check {

std::vector<Case> cases_for(const Attention& body, const Rope& rope, Heads heads);
std::vector<Case> cases_for(const EncoderAttention& body, const Rope& rope, Heads heads);
std::vector<Case> cases_for(const LatentAttention& body, const Rope& rope, Heads heads);
std::vector<Case> cases_for(const CompressedAttention& body, const Rope& rope, Heads heads);

}  // namespace shoal::check
