#include "coordinator/planner/tensor_split.h"

#include <random>

#include "tests/coordinator/planner/shapes.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;

std::vector<Range> ranges(const std::vector<Portion>& portions, const char* axis) {
  std::vector<Range> each;
  for (const Portion& portion : portions) each.push_back(portion.cuts.at(axis));
  return each;
}

std::vector<WorkerDescription> pair_at(double round_trip, double bytes_per_second = 1.2e9) {
  return std::vector(2, cpu(16 * kGiB, 12e9, {round_trip, bytes_per_second}));
}

// The model has 32 query heads for 2 KV heads, 16 key heads of 128, and experts 1,024 wide.
TEST(Portions, FollowTheWeightsInWholeBlocksAndRepeatKvHeads) {
  const ModelLayout layout = layout_of(k122B);
  const std::vector<Portion> uneven = planning::deal_portions(layout, {{3.0, 1.0}});
  EXPECT_THAT(ranges(uneven, "expert"), ElementsAre(Range{0, 768}, Range{768, 1024}));
  EXPECT_THAT(ranges(uneven, "key_heads"), ElementsAre(Range{0, 12}, Range{12, 16}));

  const std::vector<Portion> three = planning::deal_portions(layout, {{1.0, 1.0, 1.0}});
  EXPECT_THAT(ranges(three, "heads"), ElementsAre(Range{0, 16}, Range{16, 24}, Range{24, 32}));
  EXPECT_THAT(ranges(three, "expert"),
              ElementsAre(Range{0, 512}, Range{512, 768}, Range{768, 1024}));
  // The first has its hands full with the routed experts.
  EXPECT_THAT(ranges(three, "ffn"), ElementsAre(Range{0, 0}, Range{0, 512}, Range{512, 1024}));
  for (const Portion& portion : three)
    EXPECT_EQ(narrow(layout, portion).config.trunk[3].front().needs().pages.keys, 256U);
}

TEST(Portions, WithNoRoutedExpertsStillRunTheSharedOneBesideThem) {
  const ModelLayout layout = layout_of(k35B);
  const Portion third = planning::deal_portions(layout, {{1.0, 1.0, 1.0}}).back();
  ASSERT_TRUE(third.cuts.at("expert").empty());
  const planning::ModelSums sums(layout);
  EXPECT_GT(sums.narrowed(third).whole().beside_experts.bytes, 0);
  EXPECT_EQ(sums.narrowed(third).whole().networks.bytes, 0);
}

TEST(TensorSplit, WaitsHalfARoundTripForEachNormAcrossHeads) {
  constexpr uint32_t kLayers = 8;
  constexpr double kRoundTrip = 2e-3;
  const auto seconds_per_token = [&](QkNorm norm) {
    ModelLayout layout = glm_layout(kLayers, 0);
    for (Layer& layer : layout.config.trunk) std::get<Attention>(layer.front().body).qk_norm = norm;
    const Plan plan = checked_plan(layout, pair_at(kRoundTrip), {.split = Split::kTensor});
    return 1 / plan.prediction.decode_tokens_per_second;
  };
  const double waits = kLayers * kRoundTrip / 2;
  EXPECT_NEAR(seconds_per_token(QkNorm::kAllHeads) - seconds_per_token(QkNorm::kNone), waits,
              waits / 10);
}

TEST(TensorSplit, IsChosenOnlyBelowTheRoundTripThatThePlannerNames) {
  const ModelLayout layout = layout_of(kBenchMoe);
  const Plan near = checked_plan(layout, pair_at(100e-6));
  EXPECT_EQ(near.split, Split::kTensor);
  EXPECT_EQ(checked_plan(layout, pair_at(5e-3)).split, Split::kLayers);

  const double limit = tensor_split_round_trip(layout, pair_at(100e-6), {}, near);
  EXPECT_EQ(checked_plan(layout, pair_at(0.9 * limit)).split, Split::kTensor);
  EXPECT_NE(checked_plan(layout, pair_at(1.1 * limit)).split, Split::kTensor);
  EXPECT_EQ(tensor_split_round_trip(layout, pair_at(100e-6, 1e6), {}, near), 0);
}

TEST(TensorSplit, OverlapsOnlyWhereTheWireIsSlowerThanReadingAgain) {
  const auto least = [](const Shape& shape, double bytes_per_second) {
    return checked_plan(layout_of(shape), pair_at(50e-6, bytes_per_second),
                        {.split = Split::kTensor})
        .stages[0]
        .least_overlapped_tokens;
  };
  EXPECT_EQ(least(kBenchMoe, 2e9), 0U);
  EXPECT_GT(least(k2B, 120e6), 0U);
  EXPECT_GT(least(kBenchMoe, 120e6), 0U);
}

TEST(TensorSplit, GivesWayToMemoryAndCombinesWithLayers) {
  const ModelLayout layout = layout_of(k122B);
  const uint64_t bytes = file_bytes(layout);
  const PlanOptions options{.split = Split::kTensor, .context_tokens = 4096};
  const Plan unequal = checked_plan(layout, {gpu(bytes * 9 / 10), gpu(bytes * 4 / 10)}, options);
  EXPECT_EQ(unequal.stages.at(0).partners.at(0).portion.cuts.at("expert").size(), 768U);

  PlanOptions in_pairs = options;
  in_pairs.stage_workers = 2;
  const Plan four = checked_plan(layout, std::vector(4, gpu(bytes / 3)), in_pairs);
  ASSERT_EQ(four.stages.size(), 2U);
  EXPECT_EQ(four.stages[1].owner, 2U);
  EXPECT_EQ(four.stages[1].partners.size(), 2U);

  EXPECT_EQ(checked_plan(layout, {gpu(2 * bytes)}, options).split, Split::kLayers);
  in_pairs.stage_workers = 9;
  EXPECT_THAT([&] { make_plan(layout, std::vector(9, gpu(bytes)), in_pairs); },
              fails_with("up to 8 workers"));
}

TEST(TensorSplit, IsNotCrowdedOutByTheDefaultContext) {
  const ModelLayout layout = layout_of(k122B);
  const PlanOptions no_snapshots{.snapshots = {.per_slot = 0}};
  int crowded = 0;
  for (uint64_t spare = kGiB; spare <= 4 * kGiB; spare += kGiB / 4) {
    SCOPED_TRACE(spare);
    const auto pair = [&](double round_trip) {
      return std::vector(2, cpu(file_bytes(layout) / 2 + spare, 60e9, {round_trip, 1.2e9}));
    };
    const Plan far = checked_plan(layout, pair(20e-3), no_snapshots);
    const uint32_t most = far.pipeline.context_tokens;
    const Plan near = checked_plan(layout, pair(50e-6), no_snapshots);
    EXPECT_EQ(near.split, Split::kTensor);
    EXPECT_GE(near.pipeline.context_tokens, most * 3 / 4);
    EXPECT_GT(tensor_split_round_trip(layout, pair(20e-3), no_snapshots, far), 50e-6);
    if (near.pipeline.context_tokens == most) continue;

    ++crowded;
    PlanOptions needed = no_snapshots;
    needed.longest_sequence = most - 1;
    EXPECT_EQ(checked_plan(layout, pair(50e-6), needed).pipeline.context_tokens, most);
    needed.context_tokens = most;
    EXPECT_NE(checked_plan(layout, pair(50e-6), needed).split, Split::kTensor);
  }
  EXPECT_GT(crowded, 0);
}

TEST(TensorSplit, FitsWhateverTheWorkers) {
  Shape shape = kBenchMoe;
  shape.experts = 16;
  const ModelLayout layout = layout_of(shape);
  std::mt19937 random(3);
  for (size_t count = 2; count <= 20; count += 1 + count / 4) {
    std::vector<WorkerDescription> workers;
    while (workers.size() < count) {
      workers.push_back(
          cpu((450 + random() % 600) << 20, 1e9 * static_cast<double>(5 + random() % 50)));
    }
    EXPECT_EQ(checked_plan(layout, workers, {.split = Split::kTensor}).split, Split::kTensor);
  }
}

}  // namespace
}  // namespace shoal::testing
