#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/flags/fetch_model.h"
#include "cli/flags/flags.h"

namespace shoal::cli {

// -m, or -hf and the flags that go with it: which model a command works on.
class ModelFlags {
 public:
  void declare(Flags& flags);

  bool given() const { return count() != 0; }
  size_t count() const { return files_.size() + repositories_.size(); }
  // Each of the models that they name, by itself.
  std::vector<ModelFlags> each() const;
  // The same flags for the hub, with that file or with no model.
  ModelFlags with_only(const std::filesystem::path& file = {}) const;

  // The model's GGUF file, downloaded first if need be. Throws unless exactly one was given.
  std::filesystem::path resolve() const;

  // What to call the model: the repository, or the file's name without its ending.
  std::string name() const;
  // REPO[:QUANT], or empty for a file.
  std::string repository() const { return repositories_.empty() ? "" : repositories_.front(); }
  const HubFlags& hub() const { return hub_; }
  HubFlags& hub() { return hub_; }

 private:
  std::vector<std::filesystem::path> files_;
  std::vector<std::string> repositories_;
  HubFlags hub_;
};

}  // namespace shoal::cli
