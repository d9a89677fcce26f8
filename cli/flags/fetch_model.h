#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cli/flags/flags.h"
#include "coordinator/hub/reference.h"

namespace shoal::cli {

// -hff, -hft and --offline: how a command gets the model that it names on the hub.
class HubFlags {
 public:
  // `names_repository` says, once the flags are parsed, whether the command is to use the hub.
  void declare(Flags& flags, const std::function<bool()>& names_repository);

  // Without a QUANT, `fetch_model` then takes a file that is fit to be quantized.
  void prefer_precise() { prefers_precise_ = true; }

  // The GGUF file of REPO[:QUANT], downloaded first if need be, with progress on standard error.
  std::filesystem::path fetch_model(std::string_view reference) const {
    return fetch(reference, file_, hub::Wanted::kModel, prefers_precise_);
  }
  // The same, but a file that is named in full may hold only an MTP head.
  std::filesystem::path fetch_model_or_named_head(std::string_view reference) const;
  // The same with `file`, which may be empty, in place of -hff's, and for a head too.
  std::filesystem::path fetch(std::string_view text, const std::string& file, hub::Wanted wanted,
                              bool prefers_precise = false) const;

  bool names_file() const { return !file_.empty(); }
  void forget_file() { file_.clear(); }

 private:
  std::string file_;
  std::optional<std::string> token_;
  bool offline_ = false;
  bool prefers_precise_ = false;
};

}  // namespace shoal::cli
