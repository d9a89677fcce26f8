// GPU workers with a CPU worker that stands by.
#include "tests/coordinator/planner/shapes.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;
using Workers = std::vector<WorkerDescription>;

// What is usable of a "16 GB" card: 15.5 GiB are free, less the margin.
constexpr uint64_t kCard = 14880ULL << 20;

Workers desktop(uint64_t card = kCard) {
  return {gpu(card, 600e9, kLoopback), cpu(60 * kGiB, 60e9)};
}

std::vector<uint32_t> layers_with_experts(const Share& share) {
  std::vector<uint32_t> layers;
  for (const auto& [layer, experts] : share.experts) layers.push_back(layer);
  return layers;
}

// Fewer experts bring the 35B to the size of its 3-bit files.
ModelLayout a_35b_of_15_gb() {
  Shape shape = k35B;
  shape.experts = 196;
  return layout_of(shape);
}

TEST(Overflow, A15GB35BRunsOnA16GBCardWithAFewExpertsOnTheCpu) {
  const ModelLayout layout = a_35b_of_15_gb();
  ASSERT_NEAR(file_bytes(layout), 15.25e9, 0.25e9);
  const Workers workers = desktop();
  EXPECT_THAT([&] { make_plan(layout, {workers.data(), 1}, {.context_tokens = 32768}); },
              fails_with("does not fit"));

  const Plan plan = checked_plan(layout, workers, {.context_tokens = 32768, .offload = {"cpu"}});
  EXPECT_GT(plan.footprints[0].total(), kCard * 95 / 100);
  EXPECT_GT(plan.footprints[1].weights, 0);
  EXPECT_LT(plan.footprints[1].weights, 2 * kGiB);
  EXPECT_FALSE(plan.shares[1].owns_layers());
}

TEST(Overflow, TakesAModestContextAndBeatsEveryNCpuMoe) {
  const ModelLayout layout = layout_of(k35B);
  const Plan plan = checked_plan(layout, desktop(), {.offload = {"cpu"}});
  EXPECT_EQ(plan.pipeline.context_tokens, 32768);
  PlanOptions told{.context_tokens = 32768, .offload = {"cpu"}};
  for (uint32_t layer = 0; layer < k35B.layers; ++layer) {
    told.offload.expert_layers.push_back(layer);
    if (layer < 15) continue;
    EXPECT_LE(plan.prediction.seconds, checked_plan(layout, desktop(), told).prediction.seconds);
  }
}

TEST(Overflow, LosesNoSnapshotsToContextThatItDoesNotTake) {
  const ModelLayout layout = layout_of(k35B);
  int modest = 0;
  for (uint64_t spare = kGiB; spare <= 4 * kGiB; spare += kGiB / 8) {
    const Workers workers = {desktop()[0], cpu(file_bytes(layout) - kCard + spare, 60e9)};
    const Plan plan = checked_plan(layout, workers, {.offload = {"cpu"}});
    if (plan.pipeline.context_tokens != 32768) continue;
    ++modest;
    const Plan told = checked_plan(layout, workers, {.context_tokens = 32768, .offload = {"cpu"}});
    EXPECT_EQ(plan.pipeline.capacity.snapshots, told.pipeline.capacity.snapshots) << spare;
  }
  EXPECT_GT(modest, 0);
}

TEST(Overflow, GivesADenseModelsLayersToTheCpu) {
  const ModelLayout layout = layout_of(k2B);
  const Plan plan = checked_plan(layout, desktop(file_bytes(layout)), {.offload = {"cpu"}});
  EXPECT_TRUE(plan.shares[0].owns_layers());
  EXPECT_TRUE(plan.shares[1].owns_layers());
}

TEST(Overflow, IsNotForTheSakeOfContextOrSpeed) {
  const ModelLayout layout = layout_of(k2B);
  const Workers workers = {gpu(2 * kGiB, 60e9), cpu(60 * kGiB, 600e9)};
  EXPECT_TRUE(checked_plan(layout, workers).uses(1));
  const Plan plan = checked_plan(layout, workers, {.offload = {"cpu"}});
  EXPECT_FALSE(plan.uses(1));
  EXPECT_LT(plan.pipeline.context_tokens, 262144);
}

TEST(Overflow, CountsTheRamOfAnIntegratedGpuOnce) {
  const ModelLayout layout = layout_of(k122B);
  const auto box = [](uint64_t gtt, uint64_t ram) {
    Workers workers = {gpu(gtt, 200e9, kLoopback), cpu(ram, 100e9)};
    for (WorkerDescription& worker : workers) worker.machine = {"box", ram};
    return workers;
  };
  const Plan plan = checked_plan(layout, box(61 * kGiB, 72 * kGiB), {.offload = {"cpu"}});
  EXPECT_GT(plan.footprints[0].total(), 55 * kGiB);
  EXPECT_LE(plan.footprints[0].total() + plan.footprints[1].total(), 72 * kGiB);
  for (const Offload& offload : {Offload{"cpu"}, Offload{"cpu", 20}}) {
    EXPECT_THAT([&] { make_plan(layout, box(59 * kGiB, 60 * kGiB), {.offload = offload}); },
                fails_with("does not fit"));
  }
}

TEST(Offload, PutsLayersAndExpertsWhereItIsTold) {
  const Plan plan =
      checked_plan(layout_of(k35B), desktop(24 * kGiB), {.offload = {"cpu", 2, {0, 1, 2, 3, 9}}});
  EXPECT_EQ(plan.shares[1].end_layer, 2);
  EXPECT_THAT(layers_with_experts(plan.shares[1]), ElementsAre(0, 1, 2, 3, 9));
  EXPECT_EQ(plan.shares[0].experts.size(), 35);
  EXPECT_THAT(plan.stages.at(1).hosted_layers, ElementsAre(2, 3, 9));
}

TEST(Offload, EachLayersExpertsCostTheCpusTimeToReadThem) {
  const ModelLayout layout = layout_of(k35B);
  const auto token_seconds = [&](std::vector<uint32_t> layers) {
    const PlanOptions options{.offload = {"cpu", 0, std::move(layers)}};
    return 1 /
           checked_plan(layout, desktop(24 * kGiB), options).prediction.decode_tokens_per_second;
  };
  // 8 experts of three 2048 x 512 matrices at 4.5 bits, at 60 GB/s and not 600, and a round trip.
  const double bytes = 8 * 3 * 2048 * 512 * 4.5 / 8;
  const double expected = bytes / 60e9 - bytes / 600e9 + 100e-6;
  EXPECT_NEAR(token_seconds({0, 1}) - token_seconds({0}), expected, 0.1 * expected);
}

TEST(Offload, SpreadsTheRestOverGpusByTheirMemory) {
  const Workers workers = {gpu(24 * kGiB), gpu(1 << 20), gpu(12 * kGiB), cpu(60 * kGiB)};
  const Plan plan = checked_plan(layout_of(k35B), workers, {.offload = {"cpu", 0, {0, 39}}});
  EXPECT_FALSE(plan.uses(1));
  EXPECT_NEAR(1.0 * plan.footprints[0].total() / plan.footprints[2].total(), 2, 0.3);
}

TEST(Offload, SaysWhenTheFlagsAreWhatDoesNotFit) {
  EXPECT_THAT([] { make_plan(layout_of(k35B), desktop(), {.offload = {"cpu", 0, {0}}}); },
              fails_with("It would fit without those flags"));
}

TEST(Offload, IsDroppedWhenEitherSideIsLost) {
  const PlanOptions options{.offload = {"cpu", 3}};
  for (const WorkerDescription& survivor : desktop()) {
    EXPECT_EQ(checked_plan(layout_of(k2B), {survivor}, options).stages.size(), 1);
  }
}

}  // namespace
}  // namespace shoal::testing
