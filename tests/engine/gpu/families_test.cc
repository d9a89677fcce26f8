// Whole models of the families with streams, windows and sparse attention, under the emulator.
#include <algorithm>
#include <cmath>
#include <functional>
#include <iostream>
#include <numeric>
#include <set>

#include "engine/backend/devices.h"
#include "engine/check/cases.h"
#include "engine/check/kernel_speeds.h"
#include "engine/check/made_up_model.h"
#include "engine/check/self_check.h"
#include "tests/engine/gpu/emulator.h"
#include "tests/engine/runtime/drafts.h"
#include "tests/models/accuracy.h"

namespace shoal::testing {
namespace {

std::string name_of_model(const ::testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace(name, '-', '_');
  return name;
}

class GpuAccuracy : public ::testing::TestWithParam<std::string> {};

// Decode must have prefill's very bits, so it is as near the expected values. It is slow to
// emulate, and here stops once it is past the windows and the budgets.
TEST_P(GpuAccuracy, AgreesThroughPrefillAndDecode) {
  const std::string name = "tiny-" + GetParam();
  const Expected expected(name);
  const auto gpu = make_emulated_backend({});
  const Distance distance = expected.measure(test_model(name), *gpu, 67);
  std::cout << name << ": largest " << distance.largest << '\n';
  EXPECT_LT(distance.largest, 1e-4);
  const std::span<const Token> first = expected.tokens().first(36);
  EXPECT_EQ(logits_of(test_model(name), *gpu, first, 1, CacheType::kF32),
            logits_of(test_model(name), *gpu, first, 36, CacheType::kF32));
}

// Rounding can tip a pick, which in so small a budget changes much. So only the mean is held.
TEST_P(GpuAccuracy, AgreesWithACpuOnAQuantizedCache) {
  const std::string name = "tiny-" + GetParam();
  const Expected expected(name);
  const auto logits_on = [&](const std::unique_ptr<Backend>& backend) {
    return logits_of(test_model(name), *backend, expected.tokens().first(36), 36, CacheType::kQ8_0);
  };
  const std::vector<float> ours = logits_on(make_emulated_backend({}));
  const std::vector<float> theirs = logits_on(make_reference_backend());
  const double distance =
      std::transform_reduce(ours.begin(), ours.end(), theirs.begin(), 0.0, std::plus(),
                            [](float a, float b) { return std::abs(a - b); });
  EXPECT_LT(distance / static_cast<double>(ours.size()), 0.05);
}

INSTANTIATE_TEST_SUITE_P(Families, GpuAccuracy,
                         ::testing::Values("qwen4exp", "glm5-next", "gpt-oss", "deepseek4"),
                         name_of_model);

// Takes too long for every run. `./run test gpu all` asks for it.
class GpuDecode : public ::testing::TestWithParam<std::string> {};

TEST_P(GpuDecode, DISABLED_AgreesForEveryToken) {
  const std::string name = "tiny-" + GetParam();
  const auto gpu = make_emulated_backend({});
  const Distance distance = Expected(name).measure(test_model(name), *gpu, 1);
  std::cout << name << ": largest " << distance.largest << '\n';
  EXPECT_LT(distance.largest, 1e-4);
}

INSTANTIATE_TEST_SUITE_P(Families, GpuDecode,
                         ::testing::Values("qwen4exp", "glm5-next", "gpt-oss", "deepseek4",
                                           "qwen4exp-other", "glm5-next-other", "gpt-oss-other",
                                           "deepseek4-other"),
                         name_of_model);

class GpuFamily : public ::testing::TestWithParam<std::string> {
 protected:
  const Model model_{"tiny-" + GetParam()};
};

// The windows and the budgets are of 24 tokens.
TEST_P(GpuFamily, HasBitsThatDoNotDependOnDraftsOrSnapshots) {
  const bool mtp = model_.layout.mtp.has_value();
  const auto gpu = make_emulated_backend({Family::kRdna3, Order::kShuffled});
  Shard shard = model_.load(*gpu, model_.whole(), capacity_for_drafts(mtp));
  Rehearsal rehearsal({&shard}, mtp);
  rehearsal.decode(26, 36);
  rehearsal.wander(1);
}

TEST_P(GpuFamily, ReplaysOneGraphAsASequenceGrowsPastItsBudget) {
  Tally tally;
  const auto gpu = make_emulated_backend({.tally = &tally, .dry = true});
  check::MadeUpModel model(*gpu, model_.layout.config, WeightType::kQ8_0, 1, 20000);
  for (const uint32_t position : {40, 41, 42}) model.logits(position, 1);
  const Tally before = tally;
  for (const uint32_t position : {43, 127, 128, 19999}) model.logits(position, 1);
  EXPECT_EQ(tally.replays, before.replays + 4);
  EXPECT_EQ(tally.captures, before.captures);
  EXPECT_EQ(tally.loose_commands, before.loose_commands);
}

TEST_P(GpuFamily, UsesNoKindOfCommandThatItsStartUpCheckLacks) {
  const ModelConfig& config = model_.layout.config;
  const WeightType types[] = {WeightType::kQ8_0};
  std::set<size_t> kinds;
  const auto open = [&](GpuVariant variant) {
    const auto note = [&](gpu::Command& command) { kinds.insert(command.index()); };
    return make_emulated_backend({.fault = note, .dry = true}, variant);
  };
  check::Candidate candidate(open, {});
  for (const check::Case& each : check::start_up_cases(config, types)) candidate.check(each, {});
  const std::set<size_t> checked = std::exchange(kinds, {});
  const auto gpu = open({});
  check::MadeUpModel model(*gpu, config, types[0], 40, 240);
  for (const uint32_t tokens : {1, 40}) model.logits(200, tokens);
  EXPECT_THAT(kinds, ::testing::IsSubsetOf(checked));
}

TEST_P(GpuFamily, PassesTheStartUpCheckAndIsTimed) {
  const ModelConfig& config = model_.layout.config;
  const WeightType types[] = {WeightType::kMXFP4};
  const auto open = [](GpuVariant variant) {
    return make_emulated_backend({Family::kRdna4}, variant);
  };
  const check::CheckedBackend checked = check::open_checked(open, config, types);
  EXPECT_TRUE(checked.failures.empty());
  EXPECT_THAT(check::time_kernels(*checked.backend, config, {}, 20000),
              ::testing::Contains(
                  ::testing::Field(&check::KernelSpeed::name, ::testing::EndsWith("attention"))));
  check::MadeUpModel model(*checked.backend, check::cut_down(config), types[0], 2, 40);
  EXPECT_NO_THROW(model.draw(0, 2));
}

INSTANTIATE_TEST_SUITE_P(Families, GpuFamily,
                         ::testing::Values("qwen4exp-mtp", "glm5-next-mtp", "gpt-oss",
                                           "deepseek4-mtp"),
                         name_of_model);

}  // namespace
}  // namespace shoal::testing
