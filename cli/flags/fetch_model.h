#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cli/flags/flags.h"

namespace shoal::cli {

// -hff, -hft and --offline: how a command gets the model that it names on the hub.
class HubFlags {
 public:
  // `names_repository` says, once the flags are parsed, whether the command is to use the hub.
  void declare(Flags& flags, const std::function<bool()>& names_repository);

  // The GGUF file of REPO[:QUANT], downloaded first if need be, with progress on standard error.
  std::filesystem::path fetch_model(std::string_view reference) const {
    return fetch_model(reference, file_);
  }
  // The same with `file`, which may be empty, in place of -hff's.
  std::filesystem::path fetch_model(std::string_view reference, const std::string& file) const;

 private:
  std::string file_;
  std::optional<std::string> token_;
  bool offline_ = false;
};

}  // namespace shoal::cli
