#include "coordinator/planner/cut_levelling.h"

#include <algorithm>
#include <random>

#include "coordinator/planner/search.h"
#include "tests/coordinator/planner/shapes.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

// A Strix Halo at 2.5 Gbit/s.
WorkerDescription halo(uint64_t memory) {
  WorkerDescription worker = gpu(memory, 176e9, {100e-6, 280e6});
  worker.speed.prefill_multiply_adds_per_second = worker.speed.float_multiply_adds_per_second =
      6e12;
  return worker;
}

const PlanOptions kManyWithDrafts{.split = Split::kLayers,
                                  .context_tokens = 32768,
                                  .slots = 64,
                                  .snapshots = {.per_slot = 0},
                                  .drafts = {.sources = {.mtp = true}}};

size_t divided_blocks(const Plan& plan) {
  return std::ranges::count_if(
      plan.stages, [](const Stage& stage) { return static_cast<bool>(stage.end_division); });
}

// With the output matrix and the guesser, 48 layers come to a little more than six for each of
// eight stages.
TEST(Levelling, DividesBlocksWhereWholeOnesLeaveStagesIdleAndMemoryAllows) {
  const ModelLayout layout = with_mtp_head(k99B);
  std::vector workers(8, halo(64 * kGiB));
  const Plan roomy = checked_plan(layout, workers, kManyWithDrafts);
  EXPECT_GT(divided_blocks(roomy), 3);
  const StepSeconds step = roomy.pipeline.draft_costs.step(24, 0);
  const double guessing = roomy.pipeline.draft_costs.guesser(8).first * 2;
  EXPECT_LT(step.before_last, 1.05 * (step.latency + guessing) / 8);

  // One worker's lack of room does not keep the others from dividing.
  ASSERT_TRUE(roomy.stages[0].end_division);
  workers[0].memory_bytes = roomy.footprints[0].total() - 1;
  const Plan tight = checked_plan(layout, workers, kManyWithDrafts);
  EXPECT_FALSE(tight.stages[0].end_division);
  EXPECT_GT(divided_blocks(tight), 0);

  EXPECT_EQ(divided_blocks(checked_plan(layout, std::vector(2, halo(128 * kGiB)), kManyWithDrafts)),
            0);
}

// Returns how much of the slowest stage's time is left.
double checked_levelling(const ModelLayout& layout, const std::vector<WorkerDescription>& workers,
                         uint32_t slots) {
  using namespace planning;
  PlanOptions options = kManyWithDrafts;
  options.slots = slots;
  const Plan plan = checked_plan(layout, workers, options);
  const ModelSums sums(layout);
  const std::vector<size_t> used = workers_of(plan.stages);
  const CostModel costs(sums, workers, used, plan.pipeline.capacity, plan.pipeline.stages);
  const Schedule steps = costs.schedule({.streams = slots});
  const std::vector<Stage> level =
      level_cuts(costs, MemoryModel(sums, costs.capacity()), plan.stages,
                 space_limits(workers, used), {steps.decode}, steps.chunk);
  for (const Stage& stage : level) {
    EXPECT_LT(stage.first_layer, stage.end_layer);
    EXPECT_TRUE(can_cut(layout.config, stage.end_layer, stage.end_block));
    EXPECT_TRUE(!stage.end_division || can_divide(layout.config, stage.end_layer, stage.end_block));
  }
  return costs.step_times(level, steps.decode).period /
         costs.step_times(plan.stages, steps.decode).period;
}

TEST(Levelling, NeverSlowsTheSlowestOfUnequalStagesUpToOneForEachLayer) {
  std::mt19937 random(3);
  std::vector<double> ratios;
  for (const ModelLayout& layout : {glm_layout(12, 3), with_mtp_head(kBenchMoe)}) {
    for (uint32_t count = 2; count <= layout.config.layers(); ++count) {
      std::vector workers(count, halo(64 * kGiB));
      for (WorkerDescription& worker : workers) {
        worker.speed.decode_bytes_per_second *= std::uniform_real_distribution(0.3, 1.0)(random);
      }
      for (const uint32_t slots : {1, 64})
        ratios.push_back(checked_levelling(layout, workers, slots));
    }
  }
  EXPECT_LT(std::ranges::max(ratios), 1.001);
  EXPECT_LT(std::ranges::min(ratios), 0.9);
}

}  // namespace
}  // namespace shoal::testing
