#include "cli/flags/fetch_model.h"

#include <cstdint>

#include "cli/terminal/progress_bar.h"
#include "coordinator/hub/hub.h"
#include "engine/base/error.h"

namespace shoal::cli {

void HubFlags::declare(Flags& flags, const std::function<bool()>& names_repository) {
  flags.only_if(names_repository, "it names a file in the repository of -hf", [&] {
    flags.value("-hff,--hf-file", "FILE", file_,
                "The GGUF file's path in that repository; it overrides QUANT");
  });
  flags.value("-hft,--hf-token", "TOKEN", token_,
              "For a private or gated model, in place of HF_TOKEN");
  flags.toggle("--offline", offline_, "Take the model from the cache, and never ask the hub");
}

std::filesystem::path HubFlags::fetch(std::string_view text, const std::string& file,
                                      hub::Wanted wanted, bool prefers_precise) const {
  hub::Reference reference = hub::parse_reference(text);
  reference.file = file;
  reference.wanted = wanted;
  reference.prefers_precise = prefers_precise;
  hub::Settings settings = hub::Settings::from_environment();
  if (token_) settings.set_token(*token_);
  if (offline_) settings.offline = true;

  ProgressBar bar;
  const hub::Observer observer{
      .notice = [&](std::string_view notice) { bar.print(concat("shoal: ", notice)); },
      .progress = [&](std::string_view label, uint64_t done,
                      uint64_t total) { bar.update(label, done, total); }};
  return hub::resolve(reference, settings, observer);
}

std::filesystem::path HubFlags::fetch_model_or_named_head(std::string_view reference) const {
  const bool names_file = !file_.empty() || hub::parse_reference(reference).quant_names_file();
  return fetch(reference, file_, names_file ? hub::Wanted::kHeadOrModel : hub::Wanted::kModel);
}

}  // namespace shoal::cli
