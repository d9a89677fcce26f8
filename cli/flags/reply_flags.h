#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "cli/flags/flags.h"
#include "cli/flags/sampling_flags.h"
#include "coordinator/gateway/api/served_model.h"
#include "engine/gguf/file.h"

namespace shoal::cli {

// How a model answers, where a request does not say: its template, thinking and sampling.
class ReplyFlags {
 public:
  // Those that a request can say too, and those that only a server can.
  void declare_request_flags(Flags& flags);
  void declare_template_flags(Flags& flags);

  // The first kind, as a JSON object of Chat Completions' fields.
  std::string request_fields() const;

  // Throws an Error for a model, a template or a setting that cannot be used.
  std::unique_ptr<const gateway::ServedModel> describe(const gguf::File& file,
                                                       std::string name) const;

 private:
  std::filesystem::path template_file_;
  std::optional<std::string> template_text_;
  gateway::ChatDefaults chat_;
  std::optional<uint32_t> max_tokens_;
  bool no_cache_prompt_ = false;
  SamplingFlags sampling_;
};

}  // namespace shoal::cli
