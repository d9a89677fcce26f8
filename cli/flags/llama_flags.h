// What lets llama.cpp's command lines and environments run here. Each of llama-server's options
// works, or logs a line that says why it has no effect, or is refused with its reason.
#pragma once

#include <string>

#include "cli/flags/flags.h"
#include "engine/model/share.h"

namespace shoal::cli {

// Reads llama-server's variables for those flags that the command has.
void borrow_llama_variables(Flags& flags);

// Does that, and declares the rest of llama-server's options. Call it after the command's own.
void accept_llama_flags(Flags& flags);

// Likewise, and also reads the variables that only a server has a use for.
void accept_llama_server_flags(Flags& flags);

// Takes llama.cpp's other quantized types too, as f16 and with a line in the log.
void declare_cache_type(Flags& flags, std::string names, CacheType& target, std::string help);

}  // namespace shoal::cli
