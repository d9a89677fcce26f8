// What a plan allows for a GPU beyond its rates and its footprint.
#include "coordinator/planner/rounding.h"
#include "tests/coordinator/planner/shapes.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

constexpr uint64_t kGranule = 2 << 20;

// Of a token, with the plan held as it is.
double added_seconds(const ModelLayout& layout, std::vector<WorkerDescription> workers,
                     const PlanOptions& options, double DeviceSpeed::* delay, double seconds) {
  const Plan plan = checked_plan(layout, workers, options);
  const auto token = [&] {
    return 1 / predict(layout, workers, plan, {}).decode_tokens_per_second;
  };
  const double before = token();
  workers.front().speed.*delay = seconds;
  return token() - before;
}

TEST(GpuDelays, CountForEachBlockStepExchangeAndCall) {
  const ModelLayout layout = layout_of(k122B);
  const WorkerDescription box = gpu(100 * kGiB);
  EXPECT_NEAR(added_seconds(layout, {box}, {}, &DeviceSpeed::seconds_per_block, 1e-5), 96e-5, 1e-8);
  EXPECT_NEAR(added_seconds(layout, {box}, {}, &DeviceSpeed::seconds_per_wait, 1e-5), 1e-5, 1e-8);
  EXPECT_EQ(added_seconds(layout, {box}, {}, &DeviceSpeed::seconds_per_exchange, 1e-5), 0);
  // One for each block, for the embedding and for the logits, at the slower partner's pace.
  EXPECT_NEAR(added_seconds(layout, {box, box}, {.split = Split::kTensor},
                            &DeviceSpeed::seconds_per_exchange, 1e-5),
              98e-5, 1e-8);
  EXPECT_NEAR(added_seconds(layout, {box, cpu(60 * kGiB)}, {.offload = {"cpu", 0, {0, 1, 2}}},
                            &DeviceSpeed::seconds_per_wait, 1e-5),
              (3 + 1) * 1e-5, 1e-8);
}

TEST(GpuDelays, CanCostATensorSplitItsLead) {
  const ModelLayout layout = layout_of(k122B);
  std::vector<WorkerDescription> boxes(2, gpu(100 * kGiB, 200e9, {20e-6, 5e9}));
  EXPECT_EQ(checked_plan(layout, boxes).split, Split::kTensor);
  for (WorkerDescription& box : boxes) box.speed.seconds_per_exchange = 500e-6;
  EXPECT_NE(checked_plan(layout, boxes).split, Split::kTensor);
  boxes[0].speed.seconds_per_wait = -1;
  EXPECT_THAT([&] { make_plan(layout, boxes, {}); }, fails_with("has a delay of -1 s"));
}

// They are too small for the model's context, so a plan fills them.
TEST(Rounding, FitsBesideEveryShare) {
  const ModelLayout layout = layout_of(k35B);
  for (std::vector<WorkerDescription> cards :
       {std::vector{gpu(21 * kGiB)}, {gpu(11 * kGiB), gpu(11 * kGiB)}}) {
    const auto overflows = [&](const Plan& plan, size_t card) {
      const uint64_t rounding =
          planning::rounding_bytes(layout, plan.shares[card], plan.pipeline.capacity, kGranule);
      return plan.footprints[card].total() + rounding > cards[card].memory_bytes;
    };
    const Plan exact = checked_plan(layout, cards);
    EXPECT_TRUE(overflows(exact, 0) || overflows(exact, cards.size() - 1));
    for (WorkerDescription& card : cards) card.allocation_granule = kGranule;
    const Plan plan = checked_plan(layout, cards);
    for (size_t card = 0; card < cards.size(); ++card) EXPECT_FALSE(overflows(plan, card));
    EXPECT_GT(plan.pipeline.context_tokens, exact.pipeline.context_tokens / 2);
  }
}

TEST(Rounding, CountsWhereAModelIsToFitInFull) {
  const ModelLayout layout = layout_of(k35B);
  const PlanOptions options{.context_tokens = 32768, .snapshots = {.per_slot = 0}};
  const Plan roomy = make_plan(layout, std::vector{gpu(100 * kGiB)}, options);
  std::vector card = {gpu(roomy.footprints[0].total())};
  EXPECT_TRUE(fits_in_full(layout, card, options));
  card[0].allocation_granule = kGranule;
  EXPECT_FALSE(fits_in_full(layout, card, options));
  EXPECT_LT(make_plan(layout, card, options).pipeline.capacity.slots,
            roomy.pipeline.capacity.slots);
  card[0].memory_bytes += kGiB;
  ASSERT_TRUE(fits_in_full(layout, card, options));
  EXPECT_EQ(make_plan(layout, card, options).pipeline.capacity, roomy.pipeline.capacity);
}

}  // namespace
}  // namespace shoal::testing
