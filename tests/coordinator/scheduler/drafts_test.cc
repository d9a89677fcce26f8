// Set scenes for when drafts are sent.

#include <cmath>
#include <random>

#include "coordinator/scheduler/draft_shape.h"
#include "coordinator/scheduler/drafter.h"
#include "tests/coordinator/scheduler/scenes.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;

struct Drafting {
  uint32_t most = 0;
  bool copies = false;
  bool mtp = false;
};

constexpr Drafting kCopies{32, true, false};
constexpr Drafting kHead{8, false, true};
constexpr Drafting kBoth{16, true, true};
// As in a MoE, each of whose rows reads other experts.
constexpr ChunkCosts kDearRows{.overhead = 0.25, .doubling_depth = 1e9};

struct Decoding {
  double time = 0;
  uint32_t guesses = 0;
  uint32_t guesses_made = 0;
  uint64_t doomed_steps = 0;
};

// Of streams that repeat themselves at 15 tokens in 16, or that never do.
Decoding decode(uint32_t stages, const Drafting& drafts, uint32_t streams, bool repeats,
                const ChunkCosts& costs = kDense, double guess = 0.04) {
  Pipeline pipeline = roomy(stages, costs);
  pipeline.capacity.step_outputs = 512;
  pipeline.capacity.draft_tokens = drafts.most;
  pipeline.capacity.mtp = drafts.mtp;
  pipeline.draft_rules.copies = drafts.copies;
  pipeline.draft_costs = draft_costs_of(stages, 1 / (costs.overhead + 1), {guess, guess});
  Simulation simulation(pipeline);
  for (uint32_t seed = 0; seed < streams; ++seed) {
    GenerationRequest request = request_of(10, streams == 1 ? 2000 : 100, seed);
    if (repeats) request.sampling.temperature = 0;
    simulation.submit(request);
  }
  simulation.run();
  expect_right_answers(simulation, UINT32_MAX);
  Decoding result{simulation.now, simulation.transcripts[1].guesses, 0, simulation.doomed_steps};
  for (const Batch& batch : simulation.batches) {
    for (const Segment& segment : batch.segments) result.guesses_made += segment.drafts;
  }
  return result;
}

TEST(Drafts, GainWhereTheyAreRightAndMoreInPieces) {
  const double plain = decode(1, {}, 1, true).time;
  EXPECT_GT(plain / decode(1, kHead, 1, true).time, 3);
  EXPECT_GT(plain / decode(1, kCopies, 1, true).time, 1.5);
  EXPECT_LT(decode(4, kCopies, 1, true).time, 0.95 * decode(1, kCopies, 1, true).time);
}

// A right guess's token comes a stage's time after the last, and any other a whole step's.
TEST(Drafts, FromTheHeadKeepEveryStageAtWorkOnOneStream) {
  constexpr double kChance = 15.0 / 16;
  const double plain = decode(1, {}, 1, true, kDearRows).time;
  for (const uint32_t stages : {2, 3, 4, 8}) {
    const Decoding drafted = decode(stages, kHead, 1, true, kDearRows, /*guess=*/0.001);
    EXPECT_GT(plain / drafted.time, 0.95 / (kChance / stages + 1 - kChance)) << stages;
    EXPECT_GT(drafted.doomed_steps, 50) << stages;
  }
}

TEST(Drafts, CostNextToNothingWhereTheyAreWrongOrTheStagesAreBusy) {
  for (const Drafting& drafts : {kCopies, kHead, kBoth}) {
    const Decoding wrong = decode(2, drafts, 1, false);
    EXPECT_LT(wrong.time, 1.01 * decode(2, {}, 1, false).time);
    EXPECT_LT(wrong.guesses_made, 2000 / 8);
    EXPECT_LT(decode(1, drafts, 64, true).time, 1.02 * decode(1, {}, 64, true).time);
  }
}

TEST(Drafts, GoByAKeysOwnAnswersAndAreTakenUpAgain) {
  Pipeline pipeline = roomy(2, kDearRows);
  pipeline.capacity.step_outputs = 512;
  pipeline.capacity.draft_tokens = 4;
  pipeline.capacity.mtp = true;
  pipeline.draft_costs = draft_costs_of(2, 0.8, {0.05, 0.05, 0.05, 0.05});
  Simulation simulation(pipeline);
  const auto answer = [&](uint32_t key, uint32_t tokens, float temperature) {
    GenerationRequest request = request_of(10, tokens, simulation.transcripts.size());
    request.key = key;
    request.sampling.temperature = temperature;
    const RequestId id = simulation.submit(request);
    simulation.run();
    return simulation.transcripts[id];
  };
  EXPECT_GT(answer(1, 1000, 1).guesses, 5);
  EXPECT_LE(answer(1, 100, 1).guesses, 3);
  EXPECT_GT(answer(2, 100, 1).guesses, 5);
  // None of these is long enough to have a trial by its own count.
  for (int count = 0; count < 10; ++count) answer(1, 40, 0);
  EXPECT_GT(answer(1, 40, 0).guessed, 20);
}

Pipeline with_head(uint32_t stages, uint32_t step_outputs, const ChunkCosts& costs, double guess) {
  Pipeline pipeline = roomy(stages, costs);
  pipeline.capacity.step_outputs = step_outputs;
  pipeline.capacity.draft_tokens = 8;
  pipeline.capacity.mtp = true;
  pipeline.draft_costs = draft_costs_of(stages, 1 / (costs.overhead + 1), {guess, guess});
  return pipeline;
}

void run_repeating_streams(Simulation& simulation, uint32_t streams, uint32_t tokens) {
  for (uint32_t seed = 0; seed < streams; ++seed) {
    GenerationRequest request = request_of(10, tokens, seed);
    request.sampling.temperature = 0;
    simulation.submit(request);
  }
  simulation.run();
  expect_right_answers(simulation, UINT32_MAX);
}

// After each wrong guess, the token would otherwise wait for three guesses that its piece lacks.
TEST(Drafts, BeginAgainWhileTheGuesserIsStillAtWork) {
  constexpr double kGuess = 0.02;
  const auto run = [](bool answers_early) {
    Simulation simulation(with_head(4, 512, {.overhead = 0, .doubling_depth = 1e9}, kGuess));
    simulation.guess_time = kGuess;
    simulation.answers_early = answers_early;
    run_repeating_streams(simulation, 1, 2000);
    return std::pair(simulation.now, static_cast<double>(simulation.early_answers));
  };
  const auto [time, early_answers] = run(true);
  EXPECT_GT(early_answers, 2000 / 32);
  EXPECT_GT(run(false).first - time, 2 * kGuess * early_answers);
}

TEST(Drafts, AreGuessedAheadOnlyForAStreamThatHasTwoStagesToItself) {
  const auto steps_ahead = [](uint32_t streams) {
    Pipeline pipeline = with_head(2, 512, {.overhead = 0, .doubling_depth = 1e9}, 0.01);
    for (GuesserSeconds& each : pipeline.draft_costs.guessers) each.logits = 0.05;
    pipeline.draft_costs.shared_logits = 0;
    Simulation simulation(pipeline);
    run_repeating_streams(simulation, streams, 200);
    const auto middle = std::span(simulation.batches).subspan(20, 100);
    return std::ranges::count(middle, true, &Batch::guesses_ahead);
  };
  EXPECT_GT(steps_ahead(1), 90);
  EXPECT_EQ(steps_ahead(4), 0);
}

TEST(Drafts, AreNoLongerThanAStepHasRowsFor) {
  Simulation simulation(with_head(4, 24, {.overhead = 100, .doubling_depth = 1e9}, 0.001));
  run_repeating_streams(simulation, 32, 200);
  const auto middle = std::span(simulation.batches).subspan(simulation.batches.size() / 4, 40);
  for (const Batch& batch : middle) {
    EXPECT_EQ(batch.rows(), 24);
    for (const Segment& segment : batch.segments) EXPECT_EQ(segment.drafts, 2);
  }
}

// By their own odds, the streams that never repeat themselves would soon ask for no guesses.
TEST(Drafts, AreAlikeForTheStreamsOfAFullPipeline) {
  Simulation simulation(with_head(2, 512, {.overhead = 40, .doubling_depth = 1e9}, 0.001));
  for (uint32_t seed = 0; seed < 4; ++seed) simulation.submit(request_of(10, 200, seed));
  run_repeating_streams(simulation, 12, 600);
  for (const Batch& batch : std::span(simulation.batches).subspan(120, 40)) {
    EXPECT_EQ(batch.segments.size(), 8);
    const auto [least, most] = std::ranges::minmax(batch.segments, {}, &Segment::drafts);
    EXPECT_GT(least.drafts, 0);
    EXPECT_EQ(least.drafts, most.drafts);
  }
}

TEST(DraftOdds, RememberAsFarBackInEachOfManySequences) {
  const auto after_turning_wrong = [](uint32_t sequences) {
    ChainOdds odds;
    for (uint32_t token = 0; token < 1050 * sequences; ++token) {
      odds.fade(sequences);
      odds.record(0, token < 1000 * sequences);
    }
    return odds.of(0);
  };
  EXPECT_NEAR(after_turning_wrong(1), 0.47, 0.02);
  EXPECT_NEAR(after_turning_wrong(64), 0.47, 0.02);
}

// A scheduler that took later places to do as well as the first would keep on trying them.
TEST(DraftOdds, KeepWhatALaterPlaceLosesWhileOnlyTheFirstIsTriedAndTheTextChanges) {
  ChainOdds odds;
  const auto try_for = [&](uint32_t tokens, std::vector<double> chances) {
    for (uint32_t token = 0; token < tokens; ++token) {
      odds.fade(1);
      const auto place = static_cast<uint32_t>(token % chances.size());
      // Right at even intervals, so that the last few trials are typical.
      const double trial = std::floor(1.0 * token / static_cast<double>(chances.size()));
      odds.record(place,
                  std::floor((trial + 1) * chances[place]) > std::floor(trial * chances[place]));
    }
  };
  try_for(3000, {0.6, 0.3});
  EXPECT_NEAR(odds.of(0), 0.6, 0.03);
  EXPECT_NEAR(odds.of(1), 0.3, 0.03);
  try_for(500, {0.9});
  EXPECT_NEAR(odds.of(0), 0.9, 0.03);
  EXPECT_NEAR(odds.of(1), 0.48, 0.04);
  // But not for good, or it would never be tried again.
  try_for(6000, {0.9});
  EXPECT_GT(odds.of(1), 0.75);
}

// Plays a shape out token by token, with guesses that are right by lot.
double played_rate(const DraftSetting& setting, DraftShape shape) {
  std::mt19937 random(shape.guesses());
  const StepSeconds step = setting.costs.step(shape.rows, 0);
  double seconds = step.latency;
  constexpr int kTokens = 200'000;
  for (uint32_t token = 0, row = 1; token < kTokens; ++token, ++row) {
    // A lone piece that has been all right starts afresh too.
    const bool has_guess = shape.pieces > 1 || row < shape.rows;
    uint32_t place = row;
    while (has_guess && place > shape.guesses()) place -= shape.rows;
    if (!has_guess || !std::bernoulli_distribution(setting.chances[place - 1])(random)) {
      seconds += step.latency;
      row = 0;
    } else if (row % shape.rows == 0) {
      seconds += step.latency / shape.pieces;
    }
  }
  return kTokens / seconds;
}

TEST(DraftShape, HasTheRateThatPlayingItOutGives) {
  const DraftCosts costs = draft_costs_of(4, 0.3);
  const std::vector<double> chances = {0.9, 0.8, 0.7, 0.75, 0.6, 0.85, 0.5, 0.9, 0.9, 0.9, 0.9};
  const DraftSetting setting{.costs = costs, .stages = 4, .chances = chances};
  for (const DraftShape shape : {DraftShape{1, 1}, {1, 4}, {2, 1}, {2, 3}, {4, 1}, {4, 3}}) {
    EXPECT_NEAR(tokens_per_second(setting, shape) / played_rate(setting, shape), 1, 0.01)
        << shape.pieces << " of " << shape.rows;
  }
}

// With every guess right, a stream gets a piece's rows each time that the slowest stage is through.
TEST(DraftShape, CountsTheGuesserTheOtherStreamsAndSharedMemory) {
  DraftCosts costs = draft_costs_of(4, 0.5);
  const std::vector<double> sure(8, 1.0);
  const GuesserSeconds making{.first = 0.04, .next = 0.02, .standing = 0.01, .logits = 0.03};
  const auto rate = [&](uint32_t streams, DraftShape shape) {
    return tokens_per_second({costs, 4, streams, 0, sure, making}, shape);
  };
  EXPECT_NEAR(rate(1, {4, 2}), 2 / (1.5 / 4 + 5 * 0.01 + 0.04 + 0.02 + 2 * 0.03), 0.03);
  // Two streams in each of four steps.
  EXPECT_NEAR(rate(8, {1, 2}), 2 / (4 * (2.5 / 4 + 0.04 + 0.03)), 0.001);
  const double alone = rate(1, {1, 2});
  const double pipelined = rate(1, {2, 1});
  costs.crowding = 1.25;
  EXPECT_EQ(rate(1, {1, 2}), alone);
  EXPECT_NEAR(rate(1, {2, 1}), pipelined / 1.25, 0.01);
}

// With every guess wrong, each token begins a run.
TEST(DraftShape, CountsOnlyTheGuessesThatATokenWaitsFor) {
  const DraftCosts costs = draft_costs_of(4, 0);
  const std::vector<double> wrong(8, 0.0);
  DraftSetting setting{costs, 4, 1, 0, wrong, {.first = 0.05, .next = 0.05}};
  EXPECT_DOUBLE_EQ(tokens_per_second(setting, {4, 2}), 1 / 1.05);
  setting.answers_early = false;
  EXPECT_DOUBLE_EQ(tokens_per_second(setting, {4, 2}), 1 / 1.35);
}

// Each stage takes 0.5. A wrong guess's token waits for both, and a right one's for the last.
TEST(DraftShape, GuessesAheadWhereTheLogitsThatThatSparesOutweighTheWait) {
  DraftCosts costs = draft_costs_of(2, 1);
  std::vector<double> chances = {0.8};
  const DraftSetting setting{costs, 2, 1, 0, chances, {.first = 0.02, .logits = 0.05}};
  const DraftShape ahead{2, 1, true};
  EXPECT_EQ(best_shape(setting), (DraftShape{2, 1}));
  costs.shared_logits = 0.01;
  EXPECT_EQ(best_shape(setting), ahead);
  EXPECT_DOUBLE_EQ(tokens_per_second(setting, ahead), 1 / (0.8 * 0.53 + 0.2 * 1.03));
  chances[0] = 0.3;
  EXPECT_EQ(best_shape(setting), (DraftShape{2, 1}));
}

TEST(DraftShape, FollowsWhatRowsAndGuessesCost) {
  const std::vector<double> chances(16, 0.8);
  const auto best = [&](uint32_t stages, uint32_t streams, double row, double guess) {
    const DraftCosts costs = draft_costs_of(stages, row);
    return best_shape({costs, stages, streams, 0, chances, {guess, guess, guess, 0}});
  };
  EXPECT_EQ(best(1, 1, 1, 0), (DraftShape{1, 1}));
  EXPECT_EQ(best(2, 1, 1, 0), (DraftShape{2, 1}));
  EXPECT_EQ(best(2, 1, 1, 1), (DraftShape{1, 1}));
  EXPECT_EQ(best(8, 2, 1, 0), (DraftShape{4, 1}));
  EXPECT_EQ(best(2, 2, 1, 0), (DraftShape{1, 1}));
  // A second row is dear here, but the later ones are free.
  DraftCosts steep = draft_costs_of(1, 1);
  std::fill(steep.shallow.begin() + 2, steep.shallow.end(), steep.shallow[1]);
  EXPECT_GT(best_shape({.costs = steep, .chances = chances}).rows, 8);
  // (1 - 0.8^n) / (0.8 + 0.2 n) is highest at four rows or five.
  EXPECT_THAT(best(1, 1, 0.2, 0).rows, ::testing::AnyOf(4, 5));
  EXPECT_GT(best(1, 1, 0.05, 0).rows, best(1, 16, 0.05, 0).rows);
}

class Chained : public ::testing::Test {
 protected:
  Drafter::Outcome observe(Token token, const std::vector<Token>& from_guesser,
                           uint32_t in_flight = 0) {
    tokens.push_back(token);
    return drafter.observe(tokens, from_guesser, in_flight);
  }

  std::vector<Token> tokens = {1, 2, 3, 4, 5, 6, 7, 8, 9, 1};
  DraftOdds odds;
  Drafter drafter{
      {.capacity = {.draft_tokens = 4}, .draft_rules = {.copies = true, .least_match = 2}},
      kVocabulary,
      odds};
};

TEST_F(Chained, ACopyGoesOnFromTheGuesserOnlyIfTheyAgree) {
  observe(2, {3, 4});
  EXPECT_THAT(drafter.guesses(), ElementsAre(3, 4, 5, 6));
  const Drafter::Outcome outcome = observe(3, {4, 77});
  EXPECT_THAT(drafter.guesses(), ElementsAre(4, 77));
  EXPECT_TRUE(outcome.guessed);
  EXPECT_EQ(outcome.standing, 1);
}

TEST_F(Chained, GuessesInFlightStandWhateverTheGuesserSays) {
  observe(2, {});
  observe(3, {4, 77, 78}, 3);
  EXPECT_THAT(drafter.guesses(), ElementsAre(4, 5, 6, 7));
  EXPECT_FALSE(observe(50, {60}, 2).guessed);
  EXPECT_THAT(drafter.guesses(), ElementsAre(60));
}

TEST_F(Chained, LateGuessesGoOnFromThoseInFlight) {
  observe(50, {60});
  drafter.add_late_guesses(tokens, std::vector<Token>{60, 61, 62}, 1);
  EXPECT_THAT(drafter.guesses(), ElementsAre(60, 61, 62));
  drafter.add_late_guesses(tokens, std::vector<Token>{70, 71}, 1);
  EXPECT_THAT(drafter.guesses(), ElementsAre(60));
}

TEST(VocabularyUse, FollowsAnAnswerIntoAnotherScriptAndBack) {
  const DraftCosts costs = draft_costs_of(2, 0.3, {.logits = 0.1});
  VocabularyUse use(160'000);
  EXPECT_LE(use.worth_guessing(costs), 40'000);
  for (int count = 0; count < 20; ++count) use.observe(115'000);
  EXPECT_EQ(use.worth_guessing(costs), 120'000);
  EXPECT_DOUBLE_EQ(use.guesser_seconds(costs, 1).logits, 0.075);
  for (int count = 0; count < 200; ++count) use.observe(5);
  EXPECT_LE(use.worth_guessing(costs), 20'000);
  // Logits that cost nothing are never trimmed.
  EXPECT_EQ(use.worth_guessing(draft_costs_of(2, 0.3)), 160'000);
}

}  // namespace
}  // namespace shoal::testing
