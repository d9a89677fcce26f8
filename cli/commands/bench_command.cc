#include <algorithm>
#include <chrono>
#include <iostream>
#include <limits>
#include <nlohmann/json.hpp>

#include "cli/commands/bench.h"
#include "cli/commands/commands.h"
#include "cli/commands/own_workers.h"
#include "cli/commands/plan_report.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/vocabulary_check.h"
#include "cli/terminal/cluster_progress.h"
#include "cli/terminal/figures.h"
#include "cli/terminal/table.h"
#include "coordinator/cluster/served_layout.h"
#include "engine/base/statistics.h"
#include "proto/transport/log.h"

namespace shoal::cli {
namespace {

using Json = nlohmann::ordered_json;
using Phase = BenchTest::Phase;

// Touches the workers' scratch memory, and lets their clocks rise.
constexpr uint32_t kWarmUpTokens = 256;

struct BenchFlags {
  std::vector<uint32_t> prompts;
  std::vector<uint32_t> answers;
  std::vector<uint32_t> depths;
  std::vector<uint32_t> concurrencies;
  uint32_t repetitions = 5;
  uint32_t warm_up_seconds = 0;
  bool take_turns = false;
  bool json = false;

  void declare(Flags& flags) {
    const auto list = [&](const char* names, std::vector<uint32_t>& target, int64_t least,
                          const char* fallback, const char* help) {
      constexpr int64_t kMost = 1 << 30;
      flags.add({.kind = Flags::Kind::kList,
                 .names = names,
                 .value_name = "N,...",
                 .help = help,
                 .default_text = fallback,
                 .set = [&target, least](const std::string& text) {
                   target.push_back(static_cast<uint32_t>(parse_integer(text, least, kMost)));
                 }});
    };
    flags.group("Tests (each combination is run)");
    list("-p,--n-prompt", prompts, 0, "512", "Tokens to prefill; 0 for no such test");
    list("-n,--n-gen", answers, 0, "128", "Tokens to decode; 0 for no such test");
    list("-d,--n-depth", depths, 0, "0", "Tokens in the context before those");
    list("--concurrency", concurrencies, 1, "1", "Requests at once");
    flags.count("-r,--repetitions", repetitions, 1, "Times to run each test");
    flags.count(
        "--warm-up", warm_up_seconds, 0,
        "Seconds to serve a mix of other requests first, for the predictions to learn from");
    flags.toggle("--take-turns", take_turns,
                 "Before each repetition print \"ready\" and read a line, so that a script can "
                 "alternate runs");
    flags.json(json);
  }

  std::vector<BenchTest> tests() const {
    const auto or_else = [](const std::vector<uint32_t>& given, uint32_t fallback) {
      return given.empty() ? std::vector{fallback} : given;
    };
    std::vector<BenchTest> tests;
    for (const uint32_t concurrency : or_else(concurrencies, 1)) {
      for (const uint32_t depth : or_else(depths, 0)) {
        for (const uint32_t tokens : or_else(prompts, 512)) {
          if (tokens > 0) tests.push_back({Phase::kPrefill, tokens, depth, concurrency});
        }
        for (const uint32_t tokens : or_else(answers, 128)) {
          if (tokens > 0) tests.push_back({Phase::kDecode, tokens, depth, concurrency});
        }
      }
    }
    if (tests.empty()) fail("nothing to measure: -p and -n are both 0");
    return tests;
  }
};

// As llama-bench names them.
std::string test_name(const BenchTest& test) {
  return concat(test.phase == Phase::kPrefill ? "pp" : "tg", test.tokens,
                test.depth > 0 ? concat(" @ d", test.depth) : "",
                test.concurrency > 1 ? concat(" x", test.concurrency) : "");
}

// Requests that had to wait for each other would not be the test that was asked for.
void check_room(const BenchTest& test, const Pipeline& pipeline) {
  const Capacity& capacity = pipeline.capacity;
  if (test.concurrency > capacity.slots) {
    fail(test_name(test), " needs -np ", test.concurrency, ", and the plan has ", capacity.slots);
  }
  if (test.sequence_tokens() > pipeline.context_tokens) {
    fail(test_name(test), " needs a context of ", test.sequence_tokens(),
         " tokens, and the plan has ", pipeline.context_tokens);
  }
  const uint64_t pages = uint64_t{test.concurrency} * ceil_div(test.sequence_tokens(), kPageTokens);
  if (pages > capacity.pages) {
    fail(test_name(test), " needs -c ", pages * kPageTokens, " or more, and the plan has ",
         capacity.pages * kPageTokens);
  }
}

// Requests of changing sizes, alone and together, which owe nothing to the tests.
void serve_a_mix(Bench& bench, const Pipeline& pipeline, std::chrono::seconds duration) {
  constexpr BenchTest kMix[] = {{Phase::kDecode, 40},       {Phase::kPrefill, 700},
                                {Phase::kDecode, 12, 0, 6}, {Phase::kPrefill, 150, 0, 3},
                                {Phase::kDecode, 20, 0, 3}, {Phase::kPrefill, 90},
                                {Phase::kDecode, 24, 200},  {Phase::kDecode, 8, 0, 12}};
  const auto end = std::chrono::steady_clock::now() + duration;
  for (size_t turn = 0; std::chrono::steady_clock::now() < end; ++turn) {
    BenchTest test = kMix[turn % std::size(kMix)];
    test.concurrency = std::min(test.concurrency, pipeline.capacity.slots);
    // Early streams go on until the last has begun, and so need room to spare.
    if (2 * test.concurrency * test.sequence_tokens() > pipeline.context_tokens)
      test = {.tokens = 1};
    bench.measure(test, 1);
  }
}

struct Result {
  BenchTest test;
  Measurements measured;
  double predicted = 0;  // before it was measured
  double surveyed = 0;   // the same with nothing learned
  double limit = 0;

  double rate() const { return mean(measured.tokens_per_second); }
  double spread() const { return standard_deviation(measured.tokens_per_second); }
};

double predicted_rate(const ModelLayout& layout, std::span<const WorkerDescription> workers,
                      const Plan& plan, const BenchTest& test) {
  const bool prefill = test.phase == Phase::kPrefill;
  const Prediction prediction = predict(layout, workers, plan,
                                        {.prompt_tokens = test.prompt_tokens(),
                                         .answer_tokens = prefill ? 0 : test.tokens,
                                         .streams = test.concurrency,
                                         .untimed_tokens = prefill ? test.depth : 0});
  return prefill ? prediction.prefill_tokens_per_second : prediction.decode_tokens_per_second;
}

Json percentiles_json(const std::vector<double>& seconds) {
  if (seconds.empty()) return nullptr;
  return {{"p50", percentile(seconds, 50)},
          {"p90", percentile(seconds, 90)},
          {"p99", percentile(seconds, 99)}};
}

Json result_json(const Result& result) {
  const BenchTest& test = result.test;
  return {{"name", test_name(test)},
          {"phase", test.phase == Phase::kPrefill ? "prefill" : "decode"},
          {"tokens", test.tokens},
          {"depth", test.depth},
          {"cached_tokens", std::ranges::min(result.measured.cached_tokens)},
          {"concurrency", test.concurrency},
          {"tokens_per_second", result.rate()},
          {"standard_deviation", result.spread()},
          {"samples", result.measured.tokens_per_second},
          {"predicted_tokens_per_second", result.predicted},
          {"surveyed_tokens_per_second", result.surveyed},
          {"limit_tokens_per_second", result.limit},
          {"share_of_limit", result.rate() / result.limit},
          {"first_token_seconds", percentiles_json(result.measured.first_token_seconds)},
          {"inter_token_seconds", percentiles_json(result.measured.inter_token_seconds)}};
}

std::string percentiles_text(const std::vector<double>& seconds) {
  if (seconds.empty()) return "-";
  const auto at = [&](double percent) { return decimal(1e3 * percentile(seconds, percent), 1); };
  return concat(at(50), " / ", at(90), " / ", at(99));
}

void print_results(const std::vector<Result>& results) {
  std::vector<std::vector<std::string>> rows = {
      {"TEST", "TOKENS/S", "SPREAD", "OF LIMIT", "PREDICTED", "FIRST TOKEN", "BETWEEN TOKENS"}};
  for (const Result& result : results) {
    rows.push_back({test_name(result.test), decimal(result.rate(), 1), decimal(result.spread(), 1),
                    decimal(100 * result.rate() / result.limit, 0) + "%",
                    decimal(result.predicted, 1),
                    percentiles_text(result.measured.first_token_seconds),
                    percentiles_text(result.measured.inter_token_seconds)});
  }
  print_table(std::cout, rows);
  std::cout << "\nTimes are the 50th / 90th / 99th percentiles, in ms.\n";
}

std::vector<uint64_t> peak_memory(const ClusterStatus& status, const Placement& placement) {
  std::vector<uint64_t> peaks;
  for (const WorkerDescription& worker : placement.workers) {
    const auto found = std::ranges::find(status.workers, worker.name, &WorkerStatus::address);
    peaks.push_back(found != status.workers.end() ? found->peak_resident_bytes : 0);
  }
  return peaks;
}

}  // namespace

void bench_command(Flags& flags) {
  ModelFlags model;
  BenchFlags bench_flags;
  ClusterFlags cluster_flags;
  model.declare(flags);
  bench_flags.declare(flags);
  // An answer to random tokens soon repeats itself, so copies would flatter its speed.
  cluster_flags.model.plan.drafts.sources = {};
  cluster_flags.declare(flags);
  borrow_llama_variables(flags);
  flags.example("shoal bench -m model.gguf -t 8 -p 512 -n 128");
  flags.example(
      "shoal bench -m model.gguf --local-workers 2 --pin --split layers --concurrency 1,8");
  flags.parse();

  const std::vector<BenchTest> tests = bench_flags.tests();
  const uint32_t most_at_once = std::ranges::max(tests, {}, &BenchTest::concurrency).concurrency;
  uint32_t& slots = cluster_flags.model.plan.slots;
  if (slots == 0 && most_at_once > kLeastDefaultSlots) slots = most_at_once;

  const gguf::File file(model.resolve());
  cluster_flags.open_draft_file(model);
  const ModelLayout layout = layout_to_serve(file, cluster_flags.model);
  require_generating(layout.config, "bench");
  StartedCluster started(file, cluster_flags);
  Cluster& cluster = started.cluster;
  wait_until_ready(cluster);
  const std::shared_ptr<const Placement> placement = cluster.placement();
  for (const BenchTest& test : tests) check_room(test, placement->plan.pipeline);

  Bench bench(cluster, layout.config.vocabulary);
  bench.measure({.tokens = std::min(kWarmUpTokens, tests.front().prompt_tokens())}, 1);
  serve_a_mix(bench, placement->plan.pipeline, std::chrono::seconds(bench_flags.warm_up_seconds));
  const std::vector<WorkerDescription> corrected = cluster.corrected_workers();
  const auto check_plan_holds = [&] {
    if (cluster.placement() == placement) return;
    fail("the workers changed during the benchmark; run it again");
  };
  check_plan_holds();
  const auto wait_for_turn = [&] {
    if (!bench_flags.take_turns) return;
    std::cout << "ready" << std::endl;
    std::cin.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  };
  std::vector<Result> results;
  for (const BenchTest& test : tests) {
    log_info("measuring ", test_name(test), ", test ", results.size() + 1, " of ", tests.size());
    const HardwareLimits limits =
        hardware_limits(layout, placement->workers, placement->plan, test.concurrency);
    results.push_back(
        {.test = test,
         .measured = bench.measure(test, bench_flags.repetitions, wait_for_turn),
         .predicted = predicted_rate(layout, corrected, placement->plan, test),
         .surveyed = predicted_rate(layout, placement->workers, placement->plan, test),
         .limit = test.phase == Phase::kPrefill ? limits.prefill : limits.decode});
  }
  const ClusterStatus status = cluster.status();
  check_plan_holds();
  if (status.preemptions > 0) fail("requests were preempted during the benchmark; raise -c");

  const std::vector<uint64_t> peaks = peak_memory(status, *placement);
  const PlanReport plan{model.name(), layout, placement->workers, placement->plan, peaks};
  if (bench_flags.json) {
    Json report = {{"tests", Json::array()}, {"plan", plan.json()}};
    for (size_t index = 0; const WorkerDescription& worker : corrected) {
      Json& corrections = report["plan"]["workers"][index++]["corrections"];
      for (const CorrectionKind& kind : kCorrectionKinds) {
        corrections[kind.name] = worker.corrections.*kind.factor;
      }
    }
    for (const Result& result : results) report["tests"].push_back(result_json(result));
    print_json(std::cout, report);
  } else {
    plan.print(std::cout);
    std::cout << '\n';
    print_results(results);
  }
}

}  // namespace shoal::cli
