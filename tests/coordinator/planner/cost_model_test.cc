#include <algorithm>
#include <bit>

#include "coordinator/planner/cost_model.h"
#include "coordinator/planner/slowest_host.h"
#include "tests/coordinator/planner/shapes.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

using planning::ExpertHolder;
using Workers = std::vector<WorkerDescription>;

TEST(SlowestHost, IsTheMeanOverEverySetOfPicks) {
  const std::vector<ExpertHolder> holders = {
      {.experts = 2, .load = 2.0 / 12, .seconds_anyway = 1.5, .seconds_per_pick = 1},
      {.experts = 6, .load = 6.0 / 12, .seconds_if_picked = 2, .seconds_per_pick = 0.5},
      {.experts = 4, .load = 4.0 / 12, .seconds_if_picked = 0.25, .seconds_per_pick = 1.25}};
  double sum = 0;
  int sets = 0;
  for (unsigned set = 0; set < 1 << 12; ++set) {
    if (std::popcount(set) != 4) continue;
    const int owner = std::popcount(set & 0x003U);
    const int near = std::popcount(set & 0x0fcU);
    const int far = std::popcount(set & 0xf00U);
    sum += std::max({1.5 + owner, near > 0 ? 2 + 0.5 * near : 0, far > 0 ? 0.25 + 1.25 * far : 0});
    ++sets;
  }
  EXPECT_NEAR(planning::expected_slowest(holders, 4), sum / sets, 1e-3);
}

TEST(SlowestHost, OfTwoEqualOnesTakesFiveOfEightPicksNotFour) {
  const std::vector<ExpertHolder> holders(2, {.experts = 2000, .load = 0.5, .seconds_per_pick = 1});
  // The mean of max(k, 8 - k) for a binomial k, and of the same for 64 picks.
  EXPECT_NEAR(planning::expected_slowest(holders, 8), 1304.0 / 256, 0.01);
  EXPECT_NEAR(planning::likely_slowest(holders, 64), 35.18, 0.2);
}

Prediction predicted(const Shape& shape, const Workers& workers, const Workload& workload,
                     Split split = Split::kLayers) {
  const ModelLayout layout = layout_of(shape);
  return predict(layout, workers, checked_plan(layout, workers, {.split = split}), workload);
}

TEST(Prediction, DecodeReadsOnlyTheExpertsPicked) {
  // The 35B has about 3 billion active parameters, at 4.5 bits each.
  const double rate = predicted(k35B, {cpu(64 * kGiB, 100e9)}, {1, 16}).decode_tokens_per_second;
  EXPECT_NEAR(rate, 100e9 / (3e9 * 4.5 / 8), 8);
}

TEST(Prediction, PrefillIsBoundByMultiplyAdds) {
  // A token of the 2B takes 1,373 million, without the head.
  const double limit = 6 * 12e9 / 1373e6;
  const double rate = predicted(k2B, {cpu(8 * kGiB)}, {512, 0}).prefill_tokens_per_second;
  EXPECT_LT(rate, limit);
  EXPECT_GT(rate, 0.9 * limit);
}

TEST(HardwareLimits, AreThePeaksOverWhatATokenTakes) {
  const ModelLayout layout = layout_of(k2B);
  Workers workers(3, cpu(8 * kGiB));
  for (WorkerDescription& worker : workers) {
    worker.speed.peak_bytes_per_second = 15e9;
    worker.speed.peak_multiply_adds_per_second = 145e9;
  }
  workers[2].memory_bytes = 1;
  const Plan plan = checked_plan(layout, workers);
  // With a tied head, a token reads the whole file.
  const double passes = 30e9 / static_cast<double>(file_bytes(layout));
  EXPECT_NEAR(hardware_limits(layout, workers, plan, 1).prefill, 290e9 / 1373e6, 0.2);
  EXPECT_NEAR(hardware_limits(layout, workers, plan, 1).decode, passes, 0.1);
  EXPECT_NEAR(hardware_limits(layout, workers, plan, 2).decode, 2 * passes, 0.2);
  EXPECT_NEAR(hardware_limits(layout, workers, plan, 64).decode, 290e9 / 1881e6, 0.2);
}

TEST(Prediction, DepthCosts) {
  const Prediction shallow = predicted(k2B, {cpu(8 * kGiB)}, {512, 16});
  const Prediction deep = predicted(k2B, {cpu(8 * kGiB)}, {65536, 16});
  // At that depth a token's attention takes 6 layers * 2 * 2,048 * 65,536 multiply-adds.
  EXPECT_NEAR(1 / deep.decode_tokens_per_second - 1 / shallow.decode_tokens_per_second,
              1.61e9 / 24e9, 0.002);
  EXPECT_LT(deep.prefill_tokens_per_second, 0.5 * shallow.prefill_tokens_per_second);
  const Prediction end = predicted(k2B, {cpu(8 * kGiB)}, {65536, 0, 1, 65536 - 512});
  // A prompt skips the last of those layers.
  EXPECT_NEAR(1 / end.prefill_tokens_per_second - 1 / shallow.prefill_tokens_per_second,
              5.0 / 6 * 1.61e9 / 24e9, 0.002);
}

TEST(Prediction, ALayerSplitSpeedsUpPrefillAndManyStreamsButNotOne) {
  const Workers one(1, cpu(8 * kGiB));
  const Workers two(2, cpu(8 * kGiB));
  const auto gain = [&](const Workload& workload, double Prediction::* rate) {
    return predicted(kBenchMoe, two, workload).*rate / predicted(kBenchMoe, one, workload).*rate;
  };
  EXPECT_NEAR(gain({4096, 0}, &Prediction::prefill_tokens_per_second), 1.8, 0.1);
  EXPECT_NEAR(gain({16, 64}, &Prediction::decode_tokens_per_second), 0.98, 0.02);
  EXPECT_NEAR(gain({16, 64, 8}, &Prediction::decode_tokens_per_second), 1.5, 0.3);
}

TEST(Prediction, AThinLinkBoundsPrefill) {
  // A token's activations are 8,192 bytes.
  const double rate =
      predicted(k2B, Workers(2, gpu(8 * kGiB, 1e12, {1e-4, 8192e2})), {}).prefill_tokens_per_second;
  EXPECT_NEAR(rate, 100, 1);
}

// The first stage has five layers and the second three, and each has one attention layer.
TEST(Taper, FadesWithDepthAsAttentionComesToOutweighTheOtherLayers) {
  const ModelLayout layout = layout_of(kBenchMoe);
  const planning::ModelSums sums(layout);
  const Workers workers(2, cpu(8 * kGiB));
  const std::vector<size_t> both = {0, 1};
  const std::vector<Stage> stages = {{0, 0, 5}, {1, 5, 8}};
  // With a head to follow, a prompt runs all of the last layer.
  const Capacity capacity{.slots = 1, .step_tokens = 512, .mtp = true};
  const ChunkCosts costs =
      planning::CostModel(sums, workers, both, capacity, 2).chunk_costs(stages);
  EXPECT_NEAR(costs.taper_at(0), 1 - 3.0 / 5, 0.1);
  EXPECT_GT(costs.taper_at(32768), 0);
  EXPECT_LT(costs.taper_at(32768), 0.7 * costs.taper_at(0));
}

TEST(Prediction, AnExpertSplitPaysARoundTripInEveryLayer) {
  const auto token_seconds = [](double round_trip) {
    const Workers workers(2, gpu(53 * kGiB, 200e9, {round_trip, 1e10}));
    return 1 / predicted(k99B, workers, {16, 16}, Split::kExperts).decode_tokens_per_second;
  };
  EXPECT_NEAR(token_seconds(2e-3) - token_seconds(1e-3), 48e-3, 3e-3);
}

}  // namespace
}  // namespace shoal::testing
