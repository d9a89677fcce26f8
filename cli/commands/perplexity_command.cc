#include <algorithm>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands/commands.h"
#include "cli/commands/own_workers.h"
#include "cli/commands/text_tokens.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/vocabulary_check.h"
#include "cli/terminal/cluster_progress.h"
#include "cli/terminal/figures.h"
#include "cli/terminal/progress_bar.h"
#include "cli/terminal/table.h"
#include "coordinator/quality/perplexity.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "engine/base/statistics.h"
#include "proto/transport/log.h"

namespace shoal::cli {
namespace {

using Json = nlohmann::ordered_json;
using quality::Chunks;

constexpr uint32_t kDefaultChunkLength = 512;
// Unless told, as many chunks run at once as make up this many tokens.
constexpr uint32_t kTokensAtOnce = 2048;

struct PerplexityFlags {
  std::filesystem::path text;
  uint32_t most_chunks = 0;
  std::filesystem::path base;
  bool compare = false;
  bool json = false;

  void declare(Flags& flags) {
    flags.group("Measurement");
    flags.value("-f,--file", "FILE", text, "The text to score");
    flags.count("--chunks", most_chunks, 0, "Score only this many chunks of it (default: all)");
    flags.value("--kl-divergence-base,--save-all-logits", "FILE", base,
                "Write this run's probabilities to a base file, as llama-perplexity does");
    flags.toggle("--kl-divergence", compare,
                 "Read that file instead, and compare with it on the text that it holds");
    flags.json(json);
  }
};

Chunks chunks_of_text(const PerplexityFlags& flags, const Tokenizer& tokenizer, uint32_t length) {
  if (length < Chunks::kLeastLength) fail("-c must be at least ", Chunks::kLeastLength);
  Chunks chunks{length, tokens_of(flags.text, tokenizer)};
  if (chunks.count() == 0) {
    fail(flags.text.string(), " has ", chunks.tokens.size(), " tokens, too few for a chunk of ",
         length, "; give a longer text or a smaller -c");
  }
  const uint32_t most = flags.most_chunks != 0 ? flags.most_chunks : UINT32_MAX;
  chunks.tokens.resize(size_t{std::min(chunks.count(), most)} * length);
  return chunks;
}

// The base file settles the text and its chunks, and flags that say otherwise cannot be obeyed.
Chunks chunks_of_base(const quality::BaseReader& base, const PerplexityFlags& flags,
                      const Tokenizer& tokenizer, uint32_t length) {
  const Chunks& chunks = base.chunks();
  if (length != 0 && length != chunks.length) {
    log_warning("-c has no effect: ", flags.base.string(), " has chunks of ", chunks.length);
  }
  if (flags.text.empty()) return chunks;
  const std::vector<Token> tokens = tokens_of(flags.text, tokenizer);
  if (std::ranges::mismatch(chunks.tokens, tokens).in1 != chunks.tokens.end()) {
    fail(flags.base.string(), " was made from another text than ", flags.text.string(),
         ", or with another tokenizer; leave out -f to score the tokens that it holds");
  }
  return chunks;
}

// -c has been a chunk's length. The plan needs room for all the chunks that run at once.
void make_room(PlanOptions& plan, const Chunks& chunks) {
  if (plan.slots == 0) plan.slots = std::clamp(kTokensAtOnce / chunks.length, 1U, 4U);
  plan.slots = std::min(plan.slots, chunks.count());
  plan.context_tokens = plan.slots * round_up(chunks.length, kPageTokens);
  plan.step_outputs = quality::kRowsPerStep;
  plan.snapshots.per_slot = 0;  // no chunk is reused
}

struct Figure {
  const char* key;
  const char* name;
  double value = 0;
  std::optional<double> uncertainty;  // one standard error
};

Figure mean_of(const char* key, const char* name, const std::vector<double>& values) {
  return {key, name, mean(values), standard_error(values)};
}

Figure exponential(const Figure& figure) {
  const double value = std::exp(figure.value);
  return {figure.key, figure.name, value, value * figure.uncertainty.value_or(0)};
}

std::vector<Figure> summarize(const quality::Scores& scores) {
  const Figure perplexity = exponential(mean_of("perplexity", "Perplexity", scores.losses));
  const std::vector<double>& divergences = scores.divergences;
  if (divergences.empty()) return {perplexity};
  std::vector<double> excess(scores.losses.size());
  std::ranges::transform(scores.losses, scores.base_losses, excess.begin(), std::minus());
  return {perplexity,
          exponential(mean_of("base_perplexity", "Perplexity of the base", scores.base_losses)),
          exponential(mean_of("perplexity_ratio", "Ratio to the base", excess)),
          mean_of("mean_kl_divergence", "KL divergence, mean", divergences),
          {"median_kl_divergence", "KL divergence, median", percentile(divergences, 50)},
          {"p99_kl_divergence", "KL divergence, 99th percentile", percentile(divergences, 99)},
          {"maximum_kl_divergence", "KL divergence, maximum", percentile(divergences, 100)},
          mean_of("same_top_share", "Share of equal top tokens", scores.same_tops)};
}

void print_report(const Chunks& chunks, const std::vector<Figure>& figures, bool as_json) {
  Json report = {{"chunks", chunks.count()},
                 {"chunk_tokens", chunks.length},
                 {"scored_tokens", chunks.rows()}};
  std::vector<std::vector<std::string>> rows = {
      {"Scored tokens", concat(chunks.rows(), " in ", chunks.count(), " x ", chunks.length)}};
  for (const Figure& figure : figures) {
    report[figure.key] = figure.value;
    rows.push_back({figure.name, decimal(figure.value, 6)});
    if (!figure.uncertainty) continue;
    report[concat(figure.key, "_uncertainty")] = *figure.uncertainty;
    rows.back().back() += " +/- " + decimal(*figure.uncertainty, 6);
  }
  as_json ? print_json(std::cout, report) : print_table(std::cout, rows);
}

}  // namespace

void perplexity_command(Flags& flags) {
  ModelFlags model;
  PerplexityFlags own;
  ClusterFlags cluster_flags;
  model.declare(flags);
  own.declare(flags);
  cluster_flags.model.plan.drafts.sources = {};  // it generates nothing
  cluster_flags.declare(flags, "Tokens in each chunk of the text (default: 512)");
  accept_llama_flags(flags);
  flags.example("shoal perplexity -m F16.gguf -f wiki.test.raw --kl-divergence-base base.kld");
  flags.example("shoal perplexity -m Q4_K_M.gguf --kl-divergence-base base.kld --kl-divergence");
  flags.parse();
  cluster_flags.drafts.ignore_model_because("scoring a text generates nothing");
  if (own.compare && own.base.empty()) fail("--kl-divergence needs --kl-divergence-base FILE");
  if (!own.compare && own.text.empty()) {
    fail("no text: give -f FILE",
         own.base.empty() ? "" : ", or --kl-divergence to compare with the base file");
  }

  const gguf::File file(model.resolve());
  const ModelConfig config = read_layout(file, cluster_flags.model.rope).config;
  require_generating(config, "perplexity");
  const Tokenizer tokenizer(file.metadata());
  check_vocabulary(tokenizer, config.vocabulary);
  PlanOptions& plan = cluster_flags.model.plan;
  const uint32_t length = plan.context_tokens;
  std::optional<quality::BaseReader> base;
  if (own.compare) base.emplace(own.base, config.vocabulary, own.most_chunks);
  const Chunks chunks =
      base ? chunks_of_base(*base, own, tokenizer, length)
           : chunks_of_text(own, tokenizer, length != 0 ? length : kDefaultChunkLength);
  if (chunks.length > config.context) {
    fail("chunks of ", chunks.length, " tokens exceed the model's context of ", config.context);
  }
  std::optional<quality::BaseWriter> record;
  if (!base && !own.base.empty()) record.emplace(own.base, chunks, config.vocabulary);

  make_room(plan, chunks);
  StartedCluster started(file, cluster_flags);
  wait_until_ready(started.cluster);
  ProgressBar bar("tokens");
  const quality::Scores scores = quality::score(
      started.cluster, chunks,
      {.vocabulary = config.vocabulary,
       .bos = tokenizer.with_bos({}).empty() ? std::nullopt : tokenizer.bos(),
       .chunks_at_once = plan.slots,
       .base = base ? &*base : nullptr,
       .record = record ? &*record : nullptr,
       .progress = [&](uint64_t done, uint64_t total) { bar.update("scoring", done, total); }});
  if (record) record->commit();
  print_report(chunks, summarize(scores), own.json);
}

}  // namespace shoal::cli
