#pragma once

#include <filesystem>
#include <string>

#include "cli/client/conversation.h"

namespace shoal::cli {

// Lets the person at the terminal lead `conversation`, from `opening` if there is one, until they
// leave. Ctrl-C stops only a reply, and a failed reply is only reported. For the main thread.
void prompt_for_questions(Conversation& conversation, const std::string& opening,
                          const std::filesystem::path& history_file);

}  // namespace shoal::cli
