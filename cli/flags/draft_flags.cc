#include "cli/flags/draft_flags.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cli/terminal/logging.h"
#include "engine/base/error.h"

namespace shoal::cli {
namespace {

// llama.cpp has more kinds. Each is taken as the one of ours that is like it, if there is one.
DraftSources parse_sources(Flags& flags, const std::string& text) {
  const std::vector<std::string> known = {
      "auto",         "none",          "ngram-mod",     "draft-mtp",     "ngram-simple",
      "ngram-map-k",  "ngram-map-k4v", "ngram-cache",   "draft-simple",  "draft-eagle3",
      "draft-dflash", "draft-dspark",  "draft-dflash2", "draft-lilicorr"};
  DraftSources sources;
  bool are_ours = true;
  for (const std::string& name : split_list(text)) {
    parse_choice(name, known);
    if (name == "auto") sources = DraftSources::automatic();
    sources.copies |= name.starts_with("ngram-");
    sources.mtp |= name == "draft-mtp";
    sources.draft_model |= name == "draft-simple";
    are_ours &= name == "auto" || name == "none" || name == "ngram-mod" || name == "draft-mtp" ||
                name == "draft-simple";
  }
  if (!are_ours) flags.notice(concat("--spec-type ", text, " is taken as ", source_names(sources)));
  return sources;
}

// llama.cpp sets no limit, so a longer one is not refused.
uint32_t parse_draft_length(Flags& flags, const std::string& text) {
  const auto length = static_cast<uint32_t>(parse_integer(text, 0, INT32_MAX));
  if (length > kMaxDraftTokens) {
    flags.notice(concat("a draft has at most ", kMaxDraftTokens, " tokens, not ", length));
  }
  return std::min(length, kMaxDraftTokens);
}

// llama.cpp's -md also takes heads that read the model's own states. Empty for any other file.
std::string kind_of_lone_head(const gguf::File& file) {
  const auto architecture = file.metadata().get_or<std::string_view>("general.architecture", "");
  if (architecture == "eagle3" || architecture == "dflash" || architecture == "gemma4-assistant") {
    return std::string(architecture);
  }
  const auto has = [&](std::string_view piece) {
    return std::ranges::any_of(file.tensors(), [&](const gguf::TensorInfo& tensor) {
      return tensor.name.find(piece) != std::string::npos;
    });
  };
  return has(".nextn.") && !has("blk.0.") ? "MTP" : "";
}

}  // namespace

void DraftFlags::declare(Flags& flags, DraftOptions& options) {
  flags.group("Speculation (drafts are as long as their chances and the load make worthwhile)");
  flags.add({.names = "--spec-type",
             .value_name = "auto|none|ngram-mod|draft-mtp|draft-simple",
             .help = "Draft from the context, from the model's MTP head, from a draft model, or "
                     "from a list of them; auto takes what there is and the memory allows",
             .default_text = source_names(options.sources),
             .set = [&](const std::string& text) {
               options.sources = parse_sources(flags, text);
               names_sources_ = true;
             }});
  flags.value("-md,--spec-draft-model,--model-draft", "FILE", file_,
              "A draft model: a smaller one with the same tokens. With -hfd, its path there");
  flags.value("-hfd,-hfrd,--spec-draft-hf,--hf-repo-draft", "REPO[:QUANT]", repository_,
              "A draft model on huggingface.co, downloaded on first use");
  flags.add({.names = "--spec-draft-n-max,--draft-max,--draft-n,--draft",
             .value_name = "N",
             .help = concat("The most tokens in a draft (default: ", kAutoDraftTokens,
                            " with --spec-type auto, and otherwise ", kDefaultDraftTokens, ")"),
             .set = [&](const std::string& text) {
               options.most_tokens = parse_draft_length(flags, text);
             }});
  flags.add({.names = "--spec-draft-n-min,--draft-min,--draft-n-min",
             .value_name = "N",
             .help = "Where there is a draft, verify this many of its tokens whatever they cost",
             .set = [&](const std::string& text) {
               options.rules.least_tokens = parse_draft_length(flags, text);
             }});
  flags.add({.names = "--spec-draft-p-min,--draft-p-min",
             .value_name = "P",
             .help = "End a draft at a token that is less likely than this to be accepted",
             .set = [&options](const std::string& text) {
               const double chance = options.rules.least_chance = parse_real(text);
               if (!(chance >= 0 && chance <= 1)) fail("expected a number from 0 to 1");
             }});
  flags.add({.names = "--spec-ngram-size-n",
             .value_name = "N",
             .help = "How many of the last tokens must have occurred before",
             .default_text = concat(options.rules.least_match),
             .set = [&options](const std::string& text) {
               options.rules.least_match = static_cast<uint32_t>(parse_integer(text, 1, 1024));
             }});
}

std::shared_ptr<const gguf::File> DraftFlags::open_model(const HubFlags& hub,
                                                         DraftOptions& options) const {
  DraftSources& sources = options.sources;
  if (!names_model()) {
    if (sources.draft_model && !sources.is_auto) {
      log_notice("--spec-type draft-simple has no effect: name a draft model with -md or -hfd");
    }
    return nullptr;
  }
  if (names_sources_ && !sources.draft_model) {
    ignore_model_because("it is for draft-simple, which --spec-type leaves out");
    return nullptr;
  }
  if (options.most_tokens == 0U) {
    ignore_model_because("--draft-max is 0");
    return nullptr;
  }

  std::shared_ptr<const gguf::File> model;
  const std::filesystem::path path =
      repository_.empty() ? file_ : hub.fetch_model(repository_, file_.string());
  try {
    model = std::make_shared<gguf::File>(path);
  } catch (const Error& error) {
    fail("the draft model cannot be used: ", error.what());
  }
  if (const std::string kind = kind_of_lone_head(*model); !kind.empty()) {
    ignore_model_because(concat(path.string(), " holds only a head (", kind,
                                "), and Shoal drafts with whole models"));
    return nullptr;
  }
  sources.draft_model = true;
  return model;
}

void DraftFlags::ignore_model_because(const std::string& reason) const {
  if (!names_model()) return;
  log_notice(concat(repository_.empty() ? "-md" : "-hfd", " has no effect: ", reason));
}

}  // namespace shoal::cli
