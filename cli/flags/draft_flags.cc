#include "cli/flags/draft_flags.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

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
    are_ours &= name == "auto" || name == "none" || name == "ngram-mod" || name == "draft-mtp";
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

}  // namespace

void declare_draft_flags(Flags& flags, DraftOptions& options) {
  flags.group("Speculation (drafts are as long as their chances and the load make worthwhile)");
  flags.add(
      {.names = "--spec-type",
       .value_name = "auto|none|ngram-mod|draft-mtp",
       .help = "Draft from the context, from the model's MTP head, or from a list of them; "
               "auto takes what the model has and the memory allows",
       .default_text = source_names(options.sources),
       .set = [&](const std::string& text) { options.sources = parse_sources(flags, text); }});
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

}  // namespace shoal::cli
