// The flags that say which models a server has, and how it serves each.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/cluster_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/reply_flags.h"
#include "engine/model/summary.h"

namespace shoal::cli {

// All that may differ from model to model.
struct ModelSettings {
  ModelFlags source;
  std::string name;
  ClusterFlags cluster;  // of which only the plan's are the model's own
  ReplyFlags replies;
  std::optional<Summary> pooling;  // that its file must have
  bool is_pinned = false;
  bool starts_loaded = false;
  uint32_t idle_seconds = 0;
  bool was_found = false;  // in the folder, and not named by the user

  void declare_stay(Flags& flags);
  // A `lone` model is loaded from the start, and stays unless it has an idle time.
  StayRules stay(bool lone) const;
};

class ServedModels {
 public:
  // The flags of the command line, which every model starts from.
  ModelSettings common;

  // Those that name models. The caller declares the others of `common`.
  void declare(Flags& flags);

  // After the flags have been parsed: those of -m and -hf, of the config file's tables, and of the
  // folder. Throws an Error if there are none, or if two have one name.
  std::vector<ModelSettings> list() const;

 private:
  std::vector<ModelSettings> named_on_command_line() const;
  ModelSettings blank() const;

  std::filesystem::path folder_;
  std::vector<ModelTable> tables_;
};

}  // namespace shoal::cli
