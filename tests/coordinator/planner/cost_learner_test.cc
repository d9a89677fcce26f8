#include "coordinator/planner/cost_learner.h"

#include <cmath>
#include <memory>
#include <random>

#include "coordinator/planner/search.h"
#include "tests/coordinator/planner/shapes.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

// With `rows` for each sequence. A prompt's yield no logits.
Batch batch_of(uint32_t sequences, uint32_t rows, bool is_prompt = false, uint32_t drafts = 0) {
  const Segment segment{.length = rows, .outputs = is_prompt ? 0 : rows, .drafts = drafts};
  return {.tokens = std::vector<Token>(size_t{sequences} * rows),
          .segments = std::vector<Segment>(sequences, segment)};
}

std::vector<WorkerDescription> two_on_one_machine() {
  std::vector<WorkerDescription> workers(2, cpu(32 * kGiB));
  for (WorkerDescription& worker : workers) worker.machine.id = "box";
  return workers;
}

// Two stages, for which the survey foretells about 45 ms a token each.
struct Classroom {
  explicit Classroom(ModelLayout model = layout_of(k2B),
                     const PlanOptions& options = {.split = Split::kLayers})
      : layout(std::move(model)),
        plan(make_plan(layout, workers, options)),
        learner(layout, workers, plan) {}

  // So many steps are in flight at once.
  void run(const Batch& batch, StepTiming timing, uint32_t at_once = 1) {
    for (const double seconds : timing.stages) timing.latency += seconds;
    for (uint32_t step = 0; step < at_once; ++step) learner.note_sent(sent + step, batch);
    for (uint32_t step = 0; step < at_once; ++step) learner.note_answer(sent++, timing);
  }
  const DraftCosts& costs() const { return learner.lessons()->draft_costs; }

  const ModelLayout layout;
  const std::vector<WorkerDescription> workers = two_on_one_machine();
  const Plan plan;
  CostLearner learner;
  uint64_t sent = 1;
};

TEST(Learning, FindsWhatARowCostsWithinTwoSecondsAndForSizesThatNeverRan) {
  Classroom room;
  ASSERT_GT(room.costs().second_row(), 0.2);
  for (int turn = 0; turn < 8; ++turn) {
    room.run(batch_of(1, 1), {.stages = {0.050, 0.070}});
    room.run(batch_of(1, 2), {.stages = {0.055, 0.077}});
  }
  EXPECT_NEAR(room.costs().step(1, 0).before_last, 0.050, 0.003);
  EXPECT_NEAR(room.costs().step(1, 0).last, 0.070, 0.004);
  EXPECT_NEAR(room.costs().second_row(), 0.10, 0.03);
  EXPECT_NEAR(room.costs().step(4, 0).latency, 0.156, 0.012);
}

TEST(Learning, TellsWorkersThatShareTheirMemoryFromSlowOnes) {
  Classroom room;
  for (int turn = 0; turn < 50; ++turn) {
    room.run(batch_of(1, 1), {.stages = {0.040, 0.050}});
    room.run(batch_of(1, 1), {.stages = {0.060, 0.075}}, 2);
  }
  EXPECT_NEAR(room.costs().step(1, 0).latency, 0.090, 0.002);
  EXPECT_NEAR(room.costs().crowding, 1.5, 0.03);
}

TEST(Learning, CountsTheTimeBetweenStagesOnlyForAStepThatIsAlone) {
  Classroom room;
  for (int turn = 0; turn < 500; ++turn) {
    room.run(batch_of(1, 1), {.stages = {0.04, 0.04}, .latency = 0.002});
    room.run(batch_of(1, 1), {.stages = {0.04, 0.04}, .latency = 0.1}, 2);
  }
  const double surveyed = 3 * kLoopback.round_trip_seconds / 2;
  EXPECT_NEAR(room.learner.lessons()->workers[1].corrections.travel * surveyed, 0.002, 0.0008);
}

TEST(Learning, IsNotMisledByAStallAStepPassedOverOrNonsense) {
  Classroom room;
  for (int turn = 0; turn < 100; ++turn) {
    room.run(batch_of(1, 1), {.stages = {0.040, turn == 50 ? 30 : 0.050}});
    room.run(batch_of(1, 1), {.stages = {0.040, 0.001}, .passed_over = true});
    room.run(batch_of(1, 1), {.stages = {NAN, 0.050}});
    room.run(batch_of(1, 1), {.stages = {0.040, -1}});
    room.run(batch_of(1, 1), {.stages = {5}});
  }
  EXPECT_NEAR(room.costs().step(1, 0).latency, 0.090, 0.003);
}

TEST(Learning, FollowsALastingChange) {
  Classroom room;
  for (const double seconds : {0.04, 0.16}) {
    for (int turn = 0; turn < 2000; ++turn)
      room.run(batch_of(1, 1), {.stages = {seconds, seconds}});
    EXPECT_NEAR(room.costs().step(1, 0).latency, 2 * seconds, 0.1 * seconds);
  }
}

ModelLayout with_a_draft_model() {
  ModelLayout layout = layout_of(k35B);
  layout.draft_model = std::make_shared<ModelLayout>(layout_of({4, 1024, 8, 16, 0, 2048}));
  return layout;
}

TEST(Learning, KeepsTheGuessersTimeApart) {
  Classroom room(with_a_draft_model(),
                 {.split = Split::kLayers, .drafts = {.sources = {.draft_model = true}}});
  // A pass takes 5 ms, and its logits 20.
  for (int turn = 0; turn < 100; ++turn) {
    room.run(batch_of(1, 1), {.stages = {0.07, 0.08}, .guessing = 0.005});
    room.run(batch_of(1, 1, false, 2),
             {.stages = {0.07, 0.08}, .guessing = 0.05, .new_guesses = 2});
  }
  EXPECT_NEAR(room.costs().guesser(1).next, 0.005, 0.0005);
  EXPECT_NEAR(room.costs().guesser(1).logits, 0.020, 0.001);
  EXPECT_NEAR(room.costs().step(1, 0).last, 0.085, 0.002);
}

TEST(Learning, CountsAGuessAheadAsAPassOfTheGuesserAndARowOfTheStagesLogits) {
  Classroom room(with_mtp_head(k35B),
                 {.split = Split::kLayers, .drafts = {.sources = {.mtp = true}}});
  // A pass takes 2 ms, and a guess's logits 20 by themselves or 8 beside the model's.
  for (int turn = 0; turn < 200; ++turn) {
    const Batch batch = batch_of(1, 1, false, 1);
    room.run(batch, {.stages = {0.07, 0.08}, .guessing = 0.022, .new_guesses = 1});
    for (int right = 0; right < 3; ++right) {
      room.run(batch, {.stages = {0.07, 0.088}, .guessing = 0.002, .guessed_ahead = true});
    }
    room.run(batch,
             {.stages = {0.07, 0.088}, .guessing = 0.024, .new_guesses = 1, .guessed_ahead = true});
  }
  EXPECT_NEAR(room.costs().guesser(1).first, 0.002, 0.0012);
  EXPECT_NEAR(room.costs().guesser(1).logits, 0.020, 0.002);
  EXPECT_NEAR(room.costs().step(1, 0).last, 0.080, 0.001);
  EXPECT_NEAR(room.costs().shared_logits.value_or(0), 0.008, 0.0015);
}

// The true times are the cost model's for other speeds than the survey's, with noise.
TEST(Learning, MendsAWrongSurveyForEverySplit) {
  for (const Split split : {Split::kLayers, Split::kExperts, Split::kTensor}) {
    SCOPED_TRACE(split_name(split));
    Classroom room(layout_of(kBenchMoe), {.split = split});
    std::vector<WorkerDescription> truth = room.workers;
    for (WorkerDescription& worker : truth) {
      worker.speed.decode_bytes_per_second *= 0.6;
      worker.speed.prefill_multiply_adds_per_second *= 1.5;
      worker.speed.float_multiply_adds_per_second *= 1.5;
    }
    const planning::ModelSums sums(room.layout);
    const Pipeline& pipeline = room.plan.pipeline;
    const planning::CostModel real(sums, truth, planning::workers_of(room.plan.stages),
                                   pipeline.capacity, pipeline.stages);
    std::mt19937 random(1);
    const auto run = [&](const Batch& batch, uint32_t steps, uint32_t at_once) {
      planning::StepShape shape = planning::shape_of(batch);
      shape.overlapped = at_once > 1;
      for (uint32_t step = 0; step < steps; ++step) {
        StepTiming timing{.stages = real.step_times(room.plan.stages, shape).stages};
        for (double& each : timing.stages) each *= std::uniform_real_distribution(0.8, 1.2)(random);
        room.run(batch, timing, at_once);
      }
    };
    while (room.learner.lessons()->seconds < 60) {
      run(batch_of(1, 300, true), 2, pipeline.stages);
      run(batch_of(1, 1), 40, 1);
      run(batch_of(3, 1), 10, pipeline.stages);
    }
    const auto error = [&](std::span<const WorkerDescription> workers, const Workload& workload,
                           double Prediction::* rate) {
      return std::abs(predict(room.layout, workers, room.plan, workload).*rate /
                          predict(room.layout, truth, room.plan, workload).*rate -
                      1);
    };
    for (const auto& [workload, rate] :
         {std::pair(Workload{1024, 0}, &Prediction::prefill_tokens_per_second),
          std::pair(Workload{1, 32}, &Prediction::decode_tokens_per_second),
          std::pair(Workload{1, 32, 8}, &Prediction::decode_tokens_per_second)}) {
      SCOPED_TRACE(concat(workload.streams, " prompts of ", workload.prompt_tokens));
      const double learned = error(room.learner.lessons()->workers, workload, rate);
      EXPECT_LT(learned, error(room.workers, workload, rate));
      // Only about a dozen chunks have run, and of another length than this prompt's.
      EXPECT_LT(learned, workload.prompt_tokens > 1 ? 0.15 : 0.06);
    }
  }
}

TEST(Corrections, AreLentToATwinThatHasNone) {
  std::vector<WorkerDescription> workers(4, cpu(kGiB));
  workers[0].corrections.reading = 1.5;
  workers[1].corrections.reading = 2.5;
  workers[3].device = "another";
  pool_speeds_of_twins(workers);
  std::vector<double> readings;
  for (const WorkerDescription& worker : workers) readings.push_back(worker.corrections.reading);
  EXPECT_THAT(readings, ::testing::ElementsAre(1.5, 2.5, 2, 1));
}

TEST(PlansWithDrafts, PredictMoreButKeepThePlainRates) {
  const ModelLayout layout = with_a_draft_model();
  const std::vector<WorkerDescription> workers(2, gpu(32 * kGiB));
  const Plan plan =
      make_plan(layout, workers, {.split = Split::kLayers, .drafts = {{.draft_model = true}}});
  const Plan plain = make_plan(layout, workers, {.split = Split::kLayers});
  EXPECT_EQ(plain.prediction.drafted_tokens_per_second, plain.prediction.decode_tokens_per_second);
  EXPECT_EQ(plain.prediction.seconds_with_drafts, plain.prediction.seconds);
  EXPECT_LT(plan.prediction.decode_tokens_per_second, plain.prediction.decode_tokens_per_second);
  // With one guess in flight that is right 85% of the time, two even stages would reach 1.74 times.
  EXPECT_GT(plan.prediction.drafted_tokens_per_second,
            1.4 * plain.prediction.decode_tokens_per_second);
  EXPECT_LT(plan.prediction.seconds_with_drafts, plain.prediction.seconds);
  EXPECT_LE(plan.stages.back().layers(), plain.stages.back().layers());
}

}  // namespace
}  // namespace shoal::testing
