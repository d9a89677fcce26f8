#pragma once

#include "cli/flags/flags.h"
#include "engine/model/rope.h"

namespace shoal::cli {

// llama.cpp's --rope-* and --yarn-* flags.
void declare_rope_flags(Flags& flags, RopeOverrides& rope);

}  // namespace shoal::cli
