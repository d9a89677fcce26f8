#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>

#include "cli/commands/commands.h"
#include "cli/commands/fit_report.h"
#include "cli/commands/plan_inputs.h"
#include "cli/commands/text_tokens.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/vocabulary_check.h"
#include "cli/terminal/figures.h"
#include "cli/terminal/progress_bar.h"
#include "coordinator/cluster/served_layout.h"
#include "coordinator/convert/output.h"
#include "engine/base/size_text.h"
#include "proto/transport/log.h"
#include "proto/wire/weights/cache_dir.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kDefaultFitContext = 32768;
// What a live worker can use moves a little with whatever else its machine holds.
constexpr uint64_t kMarginDivisor = 200;

struct TextFlags {
  fs::path text, held_out;
  uint32_t chunk_tokens = 512;
  uint32_t most_chunks = 256;
  bool is_markup = false;

  void declare(Flags& flags) {
    flags.value("-f,--file", "FILE", text, "A text like those that the model will meet");
    flags.only_if([this] { return !text.empty(); }, "there is no text to calibrate on",
                  [&] {
                    flags.value("--held-out", "FILE", held_out,
                                "The text to measure on (default: some of that one)");
                    flags.count("--chunk-size", chunk_tokens, fit::Texts::kLeastLength,
                                "Tokens in each chunk of them");
                    flags.count("--chunks", most_chunks, fit::Texts::kLeastChunks,
                                "The most chunks to use, from all over the text");
                    flags.toggle("--parse-special", is_markup,
                                 "Read a chat template's markup in them as such");
                  });
  }

  std::optional<fit::Texts> read(const gguf::File& file, const ModelConfig& config) const {
    if (text.empty()) return std::nullopt;
    const Tokenizer tokenizer(file.metadata());
    check_vocabulary(tokenizer, config.vocabulary);
    const uint32_t length = std::min(chunk_tokens, config.context);
    if (length < fit::Texts::kLeastLength) fail("the model's context is too short to calibrate in");
    const auto chunks_of = [&](const fs::path& path, uint32_t least) {
      quality::Chunks chunks{length, tokens_to_learn_from(path, tokenizer, is_markup)};
      if (chunks.count() < least) {
        fail(path.string(), " has ", chunks.tokens.size(), " tokens, and needs ",
             uint64_t{least} * length, "; give a longer text or a smaller --chunk-size");
      }
      chunks.tokens.resize(size_t{chunks.count()} * length);
      for (const Token bos : tokenizer.with_bos({})) {
        for (size_t first = 0; first < chunks.tokens.size(); first += length)
          chunks.tokens[first] = bos;
      }
      return chunks;
    };
    fit::Texts texts =
        fit::deal_out(chunks_of(text, fit::Texts::kLeastChunks),
                      held_out.empty() ? quality::Chunks{length} : chunks_of(held_out, 1),
                      most_chunks, config.moe.experts != 0);
    texts.name = text.filename();
    return texts;
  }
};

// The workers and the plan that a file is fitted to.
PlanInputs as_budget(PlanInputs inputs, bool are_live) {
  // A CPU that stands by for GPUs would take any overflow, and slow them all.
  Offload& offload = inputs.options.offload;
  if (!offload.cpu_worker.empty() && !offload.is_told()) {
    inputs.workers.pop_back();
    offload = {};
  }
  // Other splits can fill the last gaps, but may be far slower, so they must be asked for.
  inputs.options.layers_only = true;
  if (!are_live) return inputs;
  for (WorkerDescription& worker : inputs.workers) {
    worker.memory_bytes -= worker.memory_bytes / kMarginDivisor;
    worker.machine.memory_bytes -= worker.machine.memory_bytes / kMarginDivisor;
    if (worker.disk_bytes >= worker.memory_bytes) continue;
    log_warning("worker ", worker.name, " can store only ",
                size_text(static_cast<double>(worker.disk_bytes)),
                " of weights, which is less than its memory and may limit the file");
  }
  return inputs;
}

std::string why_unserved(const ModelLayout& layout, const PlanInputs& room) {
  try {
    make_plan(layout, room.workers, room.options);
  } catch (const Error& error) {
    const std::string_view cause = error.what();
    return std::string(cause.substr(0, cause.find(kAdviceToFit)));
  }
  return "it leaves too little room; ask for less with -c, -np, -ub or --spec-type none";
}

void check_paths(const fit::FitOptions& options, const TextFlags& text, const fs::path& imatrix,
                 const gguf::File* draft) {
  if (text.text.empty() && !options.importance_output.empty()) {
    fail("--save-imatrix needs a text to gather it from; give -f FILE");
  }
  std::error_code absent;
  if (fs::equivalent(text.text, text.held_out, absent)) {
    fail("--held-out must be another text than -f; without it, some of that one is held out");
  }
  std::vector<fs::path> inputs = {text.text, text.held_out, imatrix};
  if (draft != nullptr) {
    for (const gguf::File::Part& part : draft->parts()) inputs.push_back(part.mapping.path());
  }
  for (const fs::path& output : {options.output, options.importance_output}) {
    for (const fs::path& input : inputs) {
      if (fs::equivalent(input, output, absent))
        fail(output.string(), " is to be read; write to another file");
    }
  }
  if (!options.importance_output.empty() &&
      fs::weakly_canonical(fs::absolute(options.output)) ==
          fs::weakly_canonical(fs::absolute(options.importance_output))) {
    fail("-o and --save-imatrix name the same file");
  }
}

// A model and its MTP head have one count of experts, and a head in its own file is not rewritten.
void keep_every_expert(uint32_t experts, fit::FitOptions& options) {
  if (experts == 0 || options.kept_experts == experts) return;
  if (options.kept_experts != 0)
    fail("an MTP head in its own file cannot draft for a pruned model");
  log_info("nothing is pruned, since the MTP head's own file has all ", experts, " experts");
  options.kept_experts = experts;
}

fit::Fitted fit_with_progress(const gguf::File& file, const fit::FitOptions& options) {
  ProgressBar tokens("tokens");
  ProgressBar bytes;
  return fit::fit(file, options,
                  {.notice = [](std::string_view notice) { log_info(notice); },
                   .warning = [](std::string_view warning) { log_warning(warning); },
                   .tokens = [&](auto label, uint64_t done,
                                 uint64_t total) { tokens.update(label, done, total); },
                   .bytes = [&](auto label, uint64_t done,
                                uint64_t total) { bytes.update(label, done, total); }});
}

}  // namespace

void fit_command(Flags& flags) {
  ModelFlags model;
  TextFlags text;
  ClusterFlags cluster;
  DescribedWorkers described;
  fit::FitOptions options;
  fs::path imatrix;
  std::optional<uint64_t> size;
  bool json = false;
  model.declare(flags);
  model.hub().prefer_precise();
  flags.group("The fitted file");
  flags.value("-o,--outfile", "FILE", options.output,
              "Where to write it; NAME-fitted.gguf if not given");
  flags.add({.names = "--size",
             .value_name = "SIZE",
             .help = "The most that it may take (default: what the workers can serve)",
             .set = [&size](const std::string& bytes) { size = parse_size(bytes); }});
  flags.count("--keep-experts", options.kept_experts, 0,
              "Experts to keep in each layer (default: the best number)");
  flags.only_if([&] { return !text.text.empty(); }, "only a text tells what a budget costs",
                [&] {
                  flags.value("--max-divergence", "NATS", options.most_divergence,
                              "Refuse a budget that is expected to cost more");
                });
  flags.toggle("--dry-run", options.dry_run, "Calibrate and choose, but write no model");
  flags.json(json);
  flags.group("Calibration");
  text.declare(flags);
  flags.value("--imatrix", "FILE", imatrix, "An importance matrix to use, in place of the text's");
  flags.value("--save-imatrix", "FILE", options.importance_output,
              "Write the text's, as llama-imatrix does");
  flags.value("--cache-dir", "DIR", options.cache_dir,
              "Where calibrations are kept (default: ~/.cache/shoal)");
  cluster.declare(flags,
                  concat("Context tokens to leave room for (default: ", kDefaultFitContext, ")"));
  described.declare(flags);
  borrow_llama_variables(flags);
  flags.example(
      "shoal fit -m BIG.gguf --workers a:50052,b:50052 -c 65536 -f calibration.txt -o fitted.gguf");
  flags.example("shoal fit -hf OWNER/REPO --size 14G -f calibration.txt --dry-run");
  flags.parse();
  check_worker_flags(cluster, described);
  if (!(options.most_divergence > 0)) fail("--max-divergence must be above zero");

  const fs::path source = model.resolve();
  const gguf::File file(source);
  if (options.output.empty() || fs::is_directory(options.output)) {
    options.output /= hub::source_name(source) + "-fitted.gguf";
    if (!options.dry_run) hub::refuse_if_taken(options.output);
  }
  cluster.open_draft_file(model);
  check_paths(options, text, imatrix, cluster.model.draft_file.get());
  const ModelLayout served = layout_to_serve(file, cluster.model);
  require_generating(served.config, "fit");
  const bool has_head_file = cluster.model.draft_file && !served.draft_model;
  if (has_head_file) keep_every_expert(served.config.moe.experts, options);
  options.texts = text.read(file, served.config);
  if (!imatrix.empty()) options.importance = hub::ImportanceMatrix::read(imatrix);
  options.cache_dir = weights::cache_dir_or_default(options.cache_dir);
  options.threads = cluster.local.threads;

  PlanInputs inputs = plan_inputs(file, cluster, described);
  if (inputs.options.context_tokens == 0) {
    inputs.options.context_tokens = std::min(kDefaultFitContext, served.config.context);
  }
  // What is served beside the model, and with what RoPE, is as it would be for the source.
  const auto as_served = [&](ModelLayout layout) {
    layout.config.context = served.config.context;
    layout.draft_model = served.draft_model;
    if (has_head_file) {
      layout.mtp = served.mtp;
      layout.config.mtp_layer = served.config.mtp_layer;
    }
    return layout;
  };
  if (size) {
    options.budget.file_bytes = *size;
  } else {
    const PlanInputs room = as_budget(inputs, /*are_live=*/described.workers().empty());
    options.budget.is_split_by_tensors = room.options.split == Split::kTensor;
    options.budget.is_served = [&, room](ModelLayout layout) {
      return fits_in_full(as_served(std::move(layout)), room.workers, room.options);
    };
    options.budget.why_unserved = [&, room](ModelLayout layout) {
      return why_unserved(as_served(std::move(layout)), room);
    };
  }

  const fit::Fitted fitted = fit_with_progress(file, options);
  const ModelLayout layout = as_served(fitted.layout);
  std::optional<Plan> plan;
  try {
    plan = make_plan(layout, inputs.workers, inputs.options);
  } catch (const Error& error) {
    log_info("no speed is predicted, since on these workers ", error.what());
  }
  std::optional<PlanReport> placement;
  if (plan) placement.emplace(options.output.stem(), layout, inputs.workers, *plan);
  const FitReport report{options, fitted, placement ? &*placement : nullptr};
  json ? print_json(std::cout, report.json()) : report.print(std::cout);
}

}  // namespace shoal::cli
