#include "cli/flags/draft_flags.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cli/terminal/logging.h"
#include "coordinator/hub/hub.h"
#include "engine/base/error.h"
#include "engine/model/head_file.h"
#include "proto/transport/log.h"

namespace shoal::cli {
namespace {

constexpr char kOnlyForDraftSimple[] = "it is for draft-simple, which --spec-type leaves out";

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

// llama.cpp's -md also takes these heads, which read the model's own states.
bool is_of_other_heads(std::string_view architecture) {
  return architecture == "eagle3" || architecture == "dflash" || architecture == "gemma4-assistant";
}

// The model's file may well have the head, so there need be none beside it.
std::optional<std::filesystem::path> head_beside(const ModelFlags& model) {
  if (model.repository().empty()) return std::nullopt;
  try {
    std::string reference = model.repository();
    // A file's name after the colon is the model's.
    const hub::Reference parsed = hub::parse_reference(reference);
    if (parsed.quant_names_file()) reference = parsed.repository;
    return model.hub().fetch(reference, "", hub::Wanted::kHead);
  } catch (const hub::Refused&) {
    return std::nullopt;
  } catch (const hub::Unreachable& outage) {
    log_info("could not look for an MTP head beside the model: ", outage.what());
    return std::nullopt;
  }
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
              "A smaller model with the same tokens, or the model's MTP head in a file of its own. "
              "With -hfd, its path there");
  flags.value("-hfd,-hfrd,--spec-draft-hf,--hf-repo-draft", "REPO[:QUANT]", repository_,
              "A draft model or an MTP head on huggingface.co, downloaded on first use");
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

std::shared_ptr<const gguf::File> DraftFlags::open_file(const ModelFlags& model,
                                                        DraftOptions& options) const {
  const std::optional<std::filesystem::path> path = find_file(model, options);
  if (!path) return nullptr;
  std::shared_ptr<const gguf::File> file;
  try {
    file = std::make_shared<gguf::File>(*path);
  } catch (const Error& error) {
    fail("the draft model cannot be used: ", error.what());
  }

  DraftSources& sources = options.sources;
  const auto architecture = file->metadata().get_or<std::string_view>("general.architecture", "");
  if (is_of_other_heads(architecture)) {
    ignore_model_because(concat(path->string(), " holds only a head (", architecture,
                                "), and of heads Shoal drafts only with MTP"));
  } else if (holds_only_a_head(file->tensors())) {
    sources.mtp |= !names_sources_;
    if (sources.mtp) return file;
    ignore_model_because("it is for draft-mtp, which --spec-type leaves out");
  } else if (names_sources_ && !sources.draft_model) {
    ignore_model_because(kOnlyForDraftSimple);
  } else {
    sources.draft_model = true;
    return file;
  }
  return nullptr;
}

// As in llama.cpp, -hfd prefers a head, and -hf looks for one only if draft-mtp is asked for.
std::optional<std::filesystem::path> DraftFlags::find_file(const ModelFlags& model,
                                                           const DraftOptions& options) const {
  const DraftSources& sources = options.sources;
  if (options.most_tokens == 0U) {
    ignore_model_because("--draft-max is 0");
    return std::nullopt;
  }
  if (!names_model()) {
    if (sources.is_auto) return std::nullopt;
    if (sources.draft_model) {
      log_notice("--spec-type draft-simple has no effect: name a draft model with -md or -hfd");
    }
    return sources.mtp ? head_beside(model) : std::nullopt;
  }
  const bool takes_model = !names_sources_ || sources.draft_model;
  const bool takes_head = !names_sources_ || sources.mtp;
  if (!takes_model && !takes_head) {
    ignore_model_because(kOnlyForDraftSimple);
    return std::nullopt;
  }
  if (repository_.empty()) return file_;
  if (takes_model) {
    return model.hub().fetch(repository_, file_.string(),
                             takes_head ? hub::Wanted::kHeadOrModel : hub::Wanted::kModel);
  }
  try {
    return model.hub().fetch(repository_, file_.string(), hub::Wanted::kHead);
  } catch (const hub::Refused& refusal) {
    ignore_model_because(refusal.what());
    return std::nullopt;
  }
}

void DraftFlags::ignore_model_because(const std::string& reason) const {
  if (!names_model()) return;
  log_notice(concat(repository_.empty() ? "-md" : "-hfd", " has no effect: ", reason));
}

}  // namespace shoal::cli
