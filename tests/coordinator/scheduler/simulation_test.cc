// The scheduler through random schedules of requests and faults.
#include <algorithm>
#include <iterator>
#include <random>

#include "tests/coordinator/scheduler/scenes.h"

namespace shoal::testing {
namespace {

struct Tally {
  std::map<FinishReason, int> finishes;
  uint64_t preemptions = 0;
  uint64_t crashes_under_load = 0;
  uint64_t stale_answers = 0;
  uint64_t repeated_answers = 0;
  uint64_t prompt_tokens = 0;
  uint64_t cached_tokens = 0;
  uint64_t guesses = 0;
  uint64_t guessed = 0;
  uint64_t pieces_ahead = 0;
  uint64_t outgrown_prompts = 0;  // that waited for a full context, and then ended well
  uint64_t outgrown_answers = 0;  // the same, from the middle of their answers
  std::map<CacheCommand::Kind, int> commands;
};

void run_random_schedule(uint64_t seed, uint32_t least_stages, uint32_t most_stages,
                         uint32_t requests, Tally& tally) {
  SCOPED_TRACE(concat("seed ", seed));
  std::mt19937_64 random(seed);
  const auto between = [&](uint32_t least, uint32_t most) {
    return least + static_cast<uint32_t>(random() % (most - least + 1));
  };
  const uint32_t context = between(40, 400);
  const bool has_slot_state = between(0, 2) != 0;
  const uint32_t draft_tokens = between(0, 2) == 0 ? 0 : between(1, 40);
  const bool mtp = draft_tokens != 0 && between(0, 1) == 0;
  Pipeline pipeline;
  const auto random_pipeline = [&](uint32_t context_tokens) {
    const uint32_t stages = between(least_stages, most_stages);
    const uint32_t slots = between(1, 2 * stages + 6);
    return pipeline = {
               .capacity = {.pages = ceil_div(context_tokens, kPageTokens) + between(0, 2 * slots),
                            .slots = slots,
                            .step_tokens = between(0, 7) == 0 ? between(1, 4) : between(5, 200),
                            .step_outputs = between(1, slots + draft_tokens),
                            .snapshots = has_slot_state ? between(0, 12) : 0,
                            .draft_tokens = draft_tokens,
                            .mtp = mtp},
               .stages = stages,
               .context_tokens = context_tokens,
               .costs = {.overhead = 1.0 * between(1, 100),
                         .doubling_depth = 1.0 * between(50, 5000)},
               .has_slot_state = has_slot_state,
               .draft_costs =
                   draft_costs_of(stages, 0.01 * between(1, 60), {0.02, 0.02, 0.02, 0.03}),
               .draft_rules = {.least_tokens = between(0, 1) * between(0, 50),
                               .copies = !mtp || between(0, 1) == 0,
                               .least_match = between(1, 3)}};
  };

  Simulation simulation(random_pipeline(context));
  simulation.step_fails = [&] { return between(0, 999) == 0; };
  simulation.segment_spoils = [&] { return between(0, 499) == 0; };
  simulation.answer_delay = [&] { return between(0, 9) == 0 ? 1.0 * between(1, 300) : 0.0; };
  const uint32_t span = requests * between(10, 1000);
  for (uint32_t index = 0; index < requests; ++index) {
    simulation.at(between(0, span), [&] {
      GenerationRequest request =
          request_of(between(1, between(0, 4) == 0 ? context - 1 : 30),
                     between(0, 5) == 0 ? UINT32_MAX : between(1, 30), random());
      // Most go on from some point of an earlier one's prompt and answer.
      if (const auto earlier = static_cast<uint32_t>(simulation.transcripts.size());
          earlier != 0 && between(0, 3) != 0) {
        const Transcript& parent =
            simulation.transcripts[earlier - between(0, std::min(earlier - 1, 5U))];
        std::vector<Token> tokens = parent.request.prompt;
        tokens.insert(tokens.end(), parent.answer.begin(), parent.answer.end());
        if (between(0, 1) == 0) tokens.resize(between(1, static_cast<uint32_t>(tokens.size())));
        if (between(0, 3) != 0)
          tokens.insert(tokens.end(), request.prompt.begin(), request.prompt.end());
        tokens.resize(std::min<size_t>(tokens.size(), context - 1));
        request.prompt = tokens;
        request.sampling.logit_bias = parent.request.sampling.logit_bias;
      }
      if (between(0, 3) == 0) {
        request.sampling.logit_bias = {{static_cast<Token>(between(0, kVocabulary - 1)), 1}};
      }
      if (between(0, 7) != 0) request.tenant = between(0, 5) / 5;
      for (uint32_t at = between(1, 40); at < request.prompt.size(); at += between(1, 40)) {
        request.boundaries.push_back({at, between(0, 1) == 0});
      }
      if (between(0, 2) != 0) request.sampling.temperature = 0;
      if (between(0, 3) == 0) request.constraint = fake_constraint();
      for (uint32_t count = between(0, 10); count > 0; --count) {
        request.end_tokens.push_back(static_cast<Token>(between(0, kVocabulary - 1)));
      }
      request.sampling.presence_penalty = static_cast<float>(between(0, 1));
      request.sampling.penalty_window = between(0, 4) == 0 ? UINT32_MAX : between(0, 20);
      const RequestId id = simulation.submit(request);
      if (between(0, 3) != 0) return;
      simulation.at(simulation.now + between(0, 1U << between(0, 16)),
                    [&, id] { simulation.scheduler.cancel(id); });
    });
  }
  std::map<RequestId, bool> outgrown;  // and whether its answer had begun
  const auto restore_context = [&] {
    for (const auto& [id, transcript] : simulation.transcripts) {
      const size_t length = transcript.request.prompt.size() + transcript.answer.size();
      if (transcript.finish || length < pipeline.context_tokens) continue;
      outgrown[id] = !transcript.answer.empty();
    }
    if (between(0, 9) == 0) simulation.scheduler.fail_outgrown(0, "a stage failed");
    simulation.begin_epoch(random_pipeline(context));
  };
  // A third of the epochs have less context for a while, as if a worker were missing.
  const auto begin_epoch = [&] {
    if (between(0, 2) != 0) return simulation.begin_epoch(random_pipeline(context));
    simulation.begin_epoch(random_pipeline(between(2, between(2, context))), context);
    simulation.at(simulation.now + between(0, span), restore_context);
  };
  for (uint32_t epochs = between(1, 12); epochs > 0; --epochs) {
    const double time = between(0, span);
    if (between(0, 1) == 0) simulation.at(time, [&] { simulation.crash(); });
    simulation.at(time + between(0, 500), begin_epoch);
  }
  simulation.run();

  ASSERT_EQ(simulation.transcripts.size(), requests);
  expect_right_answers(simulation, context);
  for (const auto& [id, transcript] : simulation.transcripts) {
    ++tally.finishes[*transcript.finish];
    tally.prompt_tokens += transcript.request.prompt.size();
    tally.cached_tokens += transcript.cached_tokens;
    tally.guesses += transcript.guesses;
    tally.guessed += transcript.guessed;
  }
  for (const auto& [id, had_begun] : outgrown) {
    const FinishReason finish = *simulation.transcripts[id].finish;
    if (finish == FinishReason::kFailed || finish == FinishReason::kCancelled) continue;
    ++(had_begun ? tally.outgrown_answers : tally.outgrown_prompts);
  }
  for (const Batch& batch : simulation.batches) {
    for (const CacheCommand& command : batch.commands) ++tally.commands[command.kind];
    if (batch.segments[0].undoable >= batch.segments[0].length) ++tally.pieces_ahead;
  }
  tally.preemptions += simulation.scheduler.stats().preemptions;
  tally.crashes_under_load += simulation.epochs_cut_short;
  tally.stale_answers += simulation.stale_answers;
  tally.repeated_answers += simulation.repeated_answers;

  // A prompt that needs every page leaves nothing cached, unless something has leaked.
  if (ceil_div(context - 1, kPageTokens) != pipeline.capacity.pages) return;
  simulation.step_fails = [] { return false; };
  simulation.submit(request_of(context - 1, 1));
  simulation.run();
  EXPECT_EQ(simulation.scheduler.stats().cached_pages + simulation.scheduler.stats().snapshots, 0);
}

void expect_every_path_taken(const Tally& tally) {
  EXPECT_EQ(tally.finishes.size(), 4);
  EXPECT_GT(tally.preemptions, 0);
}

TEST(RandomSchedules, AThousandRequestsOnUpTo64Workers) {
  Tally tally;
  run_random_schedule(1, 64, 64, 1000, tally);
  run_random_schedule(2, 1, 64, 1000, tally);
  run_random_schedule(3, 1, 4, 1000, tally);
  expect_every_path_taken(tally);
}

TEST(RandomSchedules, ManySmallClusters) {
  Tally tally;
  for (uint64_t seed = 100; seed < 500 && !HasFailure(); ++seed) {
    run_random_schedule(seed, 1, 5, 25, tally);
  }
  expect_every_path_taken(tally);
  EXPECT_GT(tally.cached_tokens, tally.prompt_tokens / 10);
  EXPECT_EQ(tally.commands.size(), 3);
  EXPECT_GT(tally.guessed, 10000);
  EXPECT_GT(tally.guesses - tally.guessed, 10000);
  EXPECT_GT(tally.pieces_ahead, 1000);
}

TEST(RandomSchedules, TenThousandWithCrashesDelaysAndStaleAnswers) {
  Tally tally;
  for (uint64_t seed = 1000; seed < 11000 && !HasFailure(); ++seed) {
    run_random_schedule(seed, 1, 5, 5, tally);
  }
  expect_every_path_taken(tally);
  // Several of each for the average schedule, or they would prove little.
  EXPECT_GT(tally.crashes_under_load, 30000);
  EXPECT_GT(tally.stale_answers, 30000);
  EXPECT_GT(tally.repeated_answers, 30000);
  EXPECT_GT(tally.outgrown_prompts, 1000);
  EXPECT_GT(tally.outgrown_answers, 1000);
}

// Every fifth request crashes a worker whenever its first, second or third token is asked for.
TEST(RandomSchedules, OnlyTheRequestsThatCrashWorkersFail) {
  constexpr uint32_t kRequests = 15;
  constexpr uint32_t kPromptTokens = 70;
  const auto is_fatal = [](uint64_t id) { return id % 5 == 0; };
  for (uint32_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    std::mt19937 random(seed);
    const Pipeline pipeline = pipeline_of(1 + seed % 4, 4 + seed % 30, 1 + seed % 7);
    Simulation simulation(pipeline);
    uint32_t fatal_steps = 0;
    simulation.step_kills = [&](const Step& step) {
      const bool fatal = std::ranges::any_of(step.samples, [&](const SampleRequest& sample) {
        return is_fatal(sample.params.seed) && sample.position == kPromptTokens + seed % 3;
      });
      return fatal && ++fatal_steps < 1000;
    };
    for (uint32_t index = 0; index < kRequests; ++index) {
      simulation.at(static_cast<double>(random() % 2000), [&] {
        simulation.submit(request_of(kPromptTokens, 40, simulation.transcripts.size() + 1));
      });
    }
    simulation.run();
    expect_right_answers(simulation, pipeline.context_tokens);
    for (const auto& [id, transcript] : simulation.transcripts) {
      EXPECT_EQ(transcript.finish == FinishReason::kFailed, is_fatal(id)) << "request " << id;
    }
    EXPECT_LE(simulation.epochs_cut_short, kRequests) << "five for each fatal request";
  }
}

TEST(FakeWorker, AnswersWronglyFromAWrongPageSlotOrSnapshot) {
  using Kind = CacheCommand::Kind;
  const auto token_after = [](const Segment& second, std::vector<CacheCommand> commands = {}) {
    FakeWorker worker(
        {.capacity = {.pages = 4, .slots = 2, .snapshots = 2}, .has_slot_state = true});
    worker.run({.batch = {std::vector<Token>(60, 7),
                          {{.length = 60, .pages = {0, 1}, .snapshots = {{59, 0}, {60, 1}}}}}});
    const Step step{.batch = {{7}, {second}, std::move(commands)}, .samples = {{}}};
    return worker.run(step).at(0).sample.token;
  };
  const Token right = token_after({0, 60, 1, 1, {0, 1}});
  EXPECT_EQ(
      token_after({1, 60, 1, 1, {0, 3}}, {{Kind::kCopyPage, 1, 3}, {Kind::kRestore, 1, 1, 60}}),
      right);
  EXPECT_NE(token_after({0, 60, 1, 1, {1, 0}}), right);
  EXPECT_NE(token_after({0, 60, 1, 1, {0, 3}}), right);
  EXPECT_NE(token_after({1, 60, 1, 1, {0, 1}}), right);
  EXPECT_NE(token_after({1, 60, 1, 1, {0, 1}}, {{Kind::kRestore, 0, 1, 60}}), right);
}

}  // namespace
}  // namespace shoal::testing
