#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "cli/flags/flags.h"
#include "cli/flags/model_flags.h"
#include "coordinator/planner/planner.h"
#include "engine/gguf/file.h"

namespace shoal::cli {

// --spec-type, the file of a draft model or an MTP head, and the limits on drafts.
class DraftFlags {
 public:
  void declare(Flags& flags, DraftOptions& options);

  // The draft model or MTP head for `model`, downloaded first if need be, which `options` then
  // draft from. Null if none is named, or if it is of no use, in which case a notice says why.
  std::shared_ptr<const gguf::File> open_file(const ModelFlags& model, DraftOptions& options) const;

  // Gives a notice, if a draft model is named.
  void ignore_model_because(const std::string& reason) const;

  bool names_model() const { return !file_.empty() || !repository_.empty(); }
  void forget_model() {
    file_.clear();
    repository_.clear();
  }

 private:
  std::optional<std::filesystem::path> find_file(const ModelFlags& model,
                                                 const DraftOptions& options) const;

  std::filesystem::path file_;
  std::string repository_;
  bool names_sources_ = false;
};

}  // namespace shoal::cli
