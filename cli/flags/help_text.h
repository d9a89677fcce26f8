#pragma once

#include <span>
#include <string>

#include "cli/flags/flags.h"

namespace shoal::cli {

// What --help prints. It depends on no terminal and no library, so docs/flags.md can equal it.
std::string help_text(const std::string& command, const std::string& summary,
                      std::span<const std::string> examples, std::span<const Flags::Flag> flags);

}  // namespace shoal::cli
