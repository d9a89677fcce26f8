#include "cli/flags/model_flags.h"

#include "engine/base/error.h"

namespace shoal::cli {

void ModelFlags::declare(Flags& flags) {
  flags.group("Model");
  // An empty one undoes what a config file or a variable says.
  flags.add({.kind = Flags::Kind::kRepeated,
             .names = "-m,--model",
             .value_name = "FILE",
             .help = "A GGUF file, or any part of a split one",
             .set = [this](const std::string& text) {
               if (!text.empty()) files_.push_back(parse_path(text));
             }});
  flags.add({.kind = Flags::Kind::kRepeated,
             .names = "-hf,-hfr,--hf-repo",
             .value_name = "REPO[:QUANT]",
             .help = "A model on huggingface.co, downloaded on first use",
             .set = [this](const std::string& text) {
               if (!text.empty()) repositories_.push_back(text);
             }});
  hub_.declare(flags, [this] { return !repositories_.empty(); });
}

std::vector<ModelFlags> ModelFlags::each() const {
  if (count() == 1) return {*this};
  if (count() > 1 && hub_.names_file()) fail("-hff is for one model, and ", count(), " are named");
  std::vector<ModelFlags> all;
  for (const std::filesystem::path& file : files_) all.push_back(with_only(file));
  for (const std::string& repository : repositories_) {
    all.emplace_back(with_only()).repositories_ = {repository};
  }
  return all;
}

ModelFlags ModelFlags::with_only(const std::filesystem::path& file) const {
  ModelFlags other;
  other.hub_ = hub_;
  other.hub_.forget_file();
  if (!file.empty()) other.files_ = {file};
  return other;
}

std::filesystem::path ModelFlags::resolve() const {
  if (!given()) {
    fail("no model: give -m FILE or -hf REPO[:QUANT], ",
         "such as -hf HuggingFaceTB/SmolLM2-135M-Instruct");
  }
  if (count() > 1) {
    std::vector<std::string> named;
    for (const std::filesystem::path& file : files_) named.push_back("-m says " + file.string());
    for (const std::string& repository : repositories_) named.push_back("-hf says " + repository);
    fail("two models: ", named[0], " and ", named[1], "; give only one");
  }
  return files_.empty() ? hub_.fetch_model(repositories_.front()) : files_.front();
}

std::string ModelFlags::name() const {
  return files_.empty() ? repository() : files_.front().stem().string();
}

}  // namespace shoal::cli
