#include "cli/flags/model_flags.h"

#include "engine/base/error.h"

namespace shoal::cli {

void ModelFlags::declare(Flags& flags) {
  flags.group("Model");
  flags.value("-m,--model", "FILE", file_, "A GGUF file, or any part of a split one");
  flags.value("-hf,-hfr,--hf-repo", "REPO[:QUANT]", repository_,
              "A model on huggingface.co, downloaded on first use");
  hub_.declare(flags, [this] { return !repository_.empty(); });
}

std::filesystem::path ModelFlags::resolve() const {
  if (!given()) {
    fail("no model: give -m FILE or -hf REPO[:QUANT], ",
         "such as -hf HuggingFaceTB/SmolLM2-135M-Instruct");
  }
  if (!file_.empty() && !repository_.empty()) {
    fail("two models: -m says ", file_.string(), " and -hf says ", repository_, "; give only one");
  }
  return file_.empty() ? hub_.fetch_model(repository_) : file_;
}

std::string ModelFlags::name() const { return file_.empty() ? repository_ : file_.stem().string(); }

}  // namespace shoal::cli
