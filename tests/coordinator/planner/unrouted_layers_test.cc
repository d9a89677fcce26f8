// Models whose first layers have no routed experts.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "tests/coordinator/planner/shapes.h"

namespace shoal::testing {
namespace {

TEST(UnroutedLayers, ArePlannedForUnderEverySplit) {
  for (const ModelLayout& layout : {glm_layout(), glm_layout(4, 3), glm_layout(6, 3)}) {
    for (const Split split : {Split::kAuto, Split::kLayers, Split::kExperts, Split::kTensor}) {
      for (const size_t count : {2, 3, 4}) {
        std::vector workers(count, cpu(120 * kGiB));
        workers.back() = gpu(120 * kGiB);
        const Plan plan = checked_plan(layout, workers, {.split = split});
        EXPECT_TRUE(std::isfinite(plan.prediction.seconds));
        EXPECT_TRUE(split == Split::kAuto || plan.split == split);
      }
    }
  }
}

TEST(UnroutedLayers, TakeNoPartOfTheLoadOnExperts) {
  const Plan plan =
      checked_plan(glm_layout(8, 3), std::vector(2, cpu(64 * kGiB)), {.split = Split::kExperts});
  size_t most_holdings = 0;
  for (const Stage& stage : plan.stages) {
    if (stage.holdings.empty()) continue;
    double load = 0;
    for (const Holding& holding : stage.holdings) load += holding.load;
    EXPECT_NEAR(load, 1, 1e-9);
    most_holdings = std::max(most_holdings, stage.holdings.size());
  }
  EXPECT_EQ(most_holdings, 2U);
}

TEST(UnroutedLayers, StayOnAGpuThatOverflows) {
  const Plan plan = checked_plan(glm_layout(), {gpu(32 * kGiB), cpu(256 * kGiB)},
                                 {.offload = {.cpu_worker = "cpu"}});
  EXPECT_EQ(plan.split, Split::kExperts);
  EXPECT_GE(plan.shares[1].experts.begin()->first, 3U);
}

TEST(UnroutedLayers, AreCutAlongAnAxisOfTheirOwn) {
  const Plan plan =
      checked_plan(glm_layout(), std::vector(2, cpu(120 * kGiB)), {.split = Split::kTensor});
  EXPECT_EQ(plan.stages.at(0).partners.at(1).portion.cuts, (Cuts{{"heads", {48, 96}},
                                                                 {"ffn", {6144, 12288}},
                                                                 {"expert", {768, 1536}},
                                                                 {"shared_expert", {768, 1536}}}));
}

}  // namespace
}  // namespace shoal::testing
