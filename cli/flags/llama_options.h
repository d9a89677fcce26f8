// The options of llama-server that ask for something which Shoal lacks, or always does.
#pragma once

#include <string>
#include <vector>

#include "cli/flags/flags.h"

namespace shoal::cli {

struct LlamaOption {
  Flags::Kind kind;
  std::string names;
  std::string negations;
  std::string variable;  // empty if it has none
  // Whether Shoal is as safe, and answers the same, as if it had obeyed this value.
  bool (*is_harmless)(const std::string& value);
};

// Options that share the reason for which they have no effect, or are refused.
struct LlamaTopic {
  std::string reason;
  std::vector<LlamaOption> options;
};

// Those on loading and running a model.
std::vector<LlamaTopic> llama_model_topics();

// Those that only a server has a use for.
std::vector<LlamaTopic> llama_server_topics();

}  // namespace shoal::cli
