// What this machine's processor offers.
#pragma once

#include <string>

#include "engine/backend/cpu/kernels.h"

namespace shoal::cpu {

// Throws an Error unless `instruction_set` is one of `cpu_instruction_sets()`.
Kernels kernels_for(const std::string& instruction_set);

}  // namespace shoal::cpu
