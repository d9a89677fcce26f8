// Templates show a result without its id, so a model can pair it with its call only by their order.
// Both functions take normalised messages.
#pragma once

#include <vector>

#include "coordinator/text/jinja/value.h"

namespace shoal {

// Puts the results that follow an assistant's turn straight after it, in the order of its calls. A
// note takes the place of a missing result that would shift the others, and another names the call
// of a result that comes a turn late.
std::vector<jinja::Value> with_results_in_order(const std::vector<jinja::Value>& messages);

// For a template that takes one call a turn: gives each call a turn of its own, followed by its
// result. The results are in order.
std::vector<jinja::Value> with_one_call_a_turn(const std::vector<jinja::Value>& messages);

}  // namespace shoal
