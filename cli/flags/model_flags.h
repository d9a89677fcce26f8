#pragma once

#include <filesystem>
#include <string>

#include "cli/flags/fetch_model.h"
#include "cli/flags/flags.h"

namespace shoal::cli {

// -m, or -hf and the flags that go with it: which model a command works on.
class ModelFlags {
 public:
  void declare(Flags& flags);

  bool given() const { return !file_.empty() || !repository_.empty(); }

  // The model's GGUF file, downloaded first if need be. Throws unless exactly one flag was given.
  std::filesystem::path resolve() const;

  // What to call the model: the repository, or the file's name without its ending.
  std::string name() const;

  // REPO[:QUANT], or empty for a file.
  const std::string& repository() const { return repository_; }
  const HubFlags& hub() const { return hub_; }
  HubFlags& hub() { return hub_; }

 private:
  std::filesystem::path file_;
  std::string repository_;
  HubFlags hub_;
};

}  // namespace shoal::cli
