// However a model is divided, its answers are one worker's.
#include <cmath>
#include <fstream>
#include <numeric>

#include "tests/coordinator/cluster/rig.h"

namespace shoal::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

// Requests at once, whose prompts take from one step to several.
std::vector<Answer> answers(Cluster& cluster, uint32_t max_tokens = 6) {
  std::vector<Asking> askings;
  for (const uint32_t length : {70, 1, 33}) {
    askings.emplace_back(cluster, request(length, max_tokens, length));
  }
  std::vector<Answer> all;
  for (Asking& asking : askings) {
    all.push_back(asking.answer());
    EXPECT_EQ(all.back().tokens.size(), max_tokens) << all.back().error;
  }
  return all;
}

void expect_identical(const std::vector<Answer>& actual, const std::vector<Answer>& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(actual[i].tokens, expected[i].tokens);
    ASSERT_FALSE(expected[i].logits.at(0).empty());
    EXPECT_TRUE(actual[i].logits == expected[i].logits) << "request " << i;
  }
}

void expect_within_a_thousandth(const std::vector<Answer>& actual,
                                const std::vector<Answer>& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(actual[i].tokens, expected[i].tokens);
    for (size_t row = 0; row < expected[i].logits.size(); ++row) {
      EXPECT_LT(largest_difference(actual[i].logits[row], expected[i].logits[row]), 0.001);
    }
  }
}

class LayerSplit : public ::testing::TestWithParam<std::string> {};

TEST_P(LayerSplit, GivesOneWorkersLogitsBitForBit) {
  const std::vector<Answer> expected = answers(Rig(test_model(GetParam()), 1).ready());
  for (const size_t count : {2, 3}) {
    Rig rig(test_model(GetParam()), count);
    expect_identical(answers(rig.ready()), expected);
    EXPECT_EQ(rig.cluster->placement()->plan.stages.size(), count);
  }
}

INSTANTIATE_TEST_SUITE_P(Models, LayerSplit,
                         ::testing::Values("tiny-qwen35", "tiny-qwen35moe-split", "tiny-llama",
                                           "tiny-mixed", "tiny-q4_k_m"));

class ExpertSplit : public ::testing::TestWithParam<std::string> {};

TEST_P(ExpertSplit, IsWithinAThousandthOfOneWorkerAndTheSameEveryTime) {
  const std::vector<Answer> expected = answers(Rig(test_model(GetParam()), 1).ready());
  for (const size_t count : {2, 3}) {
    Rig rig(test_model(GetParam()), count);
    rig.model.plan.split = Split::kExperts;
    const std::vector<Answer> actual = answers(rig.ready());
    EXPECT_GT(rig.cluster->placement()->plan.stages.at(0).holdings.size(), 1U);
    expect_within_a_thousandth(actual, expected);
    expect_identical(answers(*rig.cluster), actual);
  }
}

INSTANTIATE_TEST_SUITE_P(Models, ExpertSplit, ::testing::Values("tiny-qwen35moe", "tiny-qwen3moe"));

class TensorSplit : public ::testing::TestWithParam<std::string> {};

TEST_P(TensorSplit, IsWithinAThousandthOfOneWorkerAndTheSameEveryTime) {
  const std::vector<Answer> expected = answers(Rig(test_model(GetParam()), 1).ready());
  for (const auto& [count, stage_workers] : {std::pair(2U, 2U), {3, 3}, {4, 2}}) {
    Rig rig(test_model(GetParam()), count);
    rig.model.plan.split = Split::kTensor;
    rig.model.plan.stage_workers = stage_workers;
    const std::vector<Answer> actual = answers(rig.ready());
    const std::vector<Stage> stages = rig.cluster->placement()->plan.stages;
    EXPECT_EQ(stages.size(), count / stage_workers);
    EXPECT_EQ(stages.back().partners.size(), stage_workers);
    expect_within_a_thousandth(actual, expected);
    expect_identical(answers(*rig.cluster), actual);
  }
}

INSTANTIATE_TEST_SUITE_P(Models, TensorSplit,
                         ::testing::Values("tiny-qwen35", "tiny-qwen35-heads",
                                           "tiny-qwen35moe-split", "tiny-qwen3moe", "tiny-llama"));

TEST(Usage, CountsPartnersPicksOnce) {
  Rig rig(test_model("tiny-qwen3moe"), 2);
  rig.model.plan.split = Split::kTensor;
  Cluster& cluster = rig.ready();
  ask(cluster, request(1, 5));
  wait_until([&] {
    const std::vector<WorkerStatus> workers = cluster.status().workers;
    return workers[0].steps == 5 && workers[1].steps == 5;
  });
  const std::vector<uint64_t> picks = cluster.status().expert_picks->at(0);
  EXPECT_EQ(std::reduce(picks.begin(), picks.end()), 5U * 2);
}

TEST(Usage, CountsEachPickOnceAtItsHostAndNoWarmUp) {
  Rig rig(test_model("tiny-qwen35moe"), 2);
  rig.model.plan.split = Split::kExperts;
  Cluster& cluster = rig.ready();
  for (const WorkerStatus& worker : cluster.status().workers) {
    EXPECT_EQ(worker.steps + worker.expert_picks, 0U);
    EXPECT_EQ(worker.busy_seconds, 0);
    EXPECT_GT(worker.peak_resident_bytes, 0U);
  }

  ask(cluster, request(20, 5));
  // The last token is never run. Each of the others picks 4 experts in each of 8 layers, but
  // the last layer routes only those that yield logits.
  const uint64_t picks = ((20 + 4) * 7 + 5) * uint64_t{4};
  const uint64_t steps = 5 * cluster.placement()->plan.stages.size();
  std::vector<WorkerStatus> workers;
  wait_until([&] {
    workers = cluster.status().workers;
    return workers[0].steps + workers[1].steps >= steps && workers[0].busy_seconds > 0 &&
           workers[1].busy_seconds > 0;
  });
  EXPECT_EQ(workers[0].steps + workers[1].steps, steps);
  EXPECT_EQ(workers[0].expert_picks + workers[1].expert_picks, picks);
  EXPECT_GT(std::min(workers[0].expert_picks, workers[1].expert_picks), 0U);
}

TEST(Pool, PreemptionChangesNoAnswer) {
  Rig rig(test_model("tiny-qwen35moe"), 2);
  const std::vector<Answer> expected = answers(rig.ready(), 150);
  EXPECT_EQ(rig.cluster->status().preemptions, 0U);
  rig.model.plan.context_tokens = 12 * kPageTokens;
  expect_identical(answers(rig.ready(), 150), expected);
  EXPECT_GT(rig.cluster->status().preemptions, 0U);
  EXPECT_EQ(rig.cluster->status().used_context_tokens, 0U);
}

TEST(WorkerMemory, TwoServeWhatNeitherCouldAndTooLittleIsRefusedBeforeLoading) {
  const std::filesystem::path model = test_model("tiny-qwen35");
  Rig whole(model, 1);
  const std::vector<Answer> expected = answers(whole.ready());
  const uint64_t needed = whole.cluster->status().workers[0].footprint.total();
  const uint64_t scratch = whole.cluster->status().workers[0].footprint.scratch;

  Rig rig(model);
  rig.model.plan.split = Split::kAuto;
  const WorkerOptions small{.memory_bytes = scratch + (needed - scratch) * 6 / 10};
  rig.add_worker(small);
  EXPECT_THAT([&] { rig.ready(); }, fails_with("does not fit"));
  EXPECT_EQ(rig.cluster->status().workers[0].loads, 0U);
  EXPECT_THAT(ask(*rig.cluster, request(3, 1)).error, HasSubstr("does not fit"));

  rig.add_worker(small);
  expect_within_a_thousandth(answers(rig.ready()), expected);
}

TEST(NotANumber, FailsOnlyItsRequestAndNamesTheStage) {
  constexpr Token kPoisoned = 950;
  const TempDir folder;
  const std::filesystem::path model = folder.path() / "poisoned.gguf";
  std::filesystem::copy_file(test_model("tiny-qwen35moe"), model);
  const uint64_t offset = read_layout(gguf::File(model)).embedding.take_rows(kPoisoned, 1).offset;
  const float nan = NAN;
  std::fstream(model, std::ios::in | std::ios::out | std::ios::binary)
      .seekp(static_cast<std::streamoff>(offset))
      .write(reinterpret_cast<const char*>(&nan), sizeof nan);

  for (const auto& [count, split] :
       {std::pair(1, Split::kLayers), {2, Split::kLayers}, {2, Split::kTensor}}) {
    Rig rig(model, count);
    rig.model.plan.split = split;
    const std::vector<Answer> expected = answers(rig.ready());
    GenerationRequest poisoned = request(60, 5);
    poisoned.prompt[3] = kPoisoned;
    Asking asking(*rig.cluster, poisoned);
    expect_identical(answers(*rig.cluster), expected);
    EXPECT_EQ(asking.answer().finish, FinishReason::kFailed);
    EXPECT_TRUE(asking.answer().tokens.empty());
    EXPECT_THAT(asking.answer().error,
                AllOf(HasSubstr("layers 0 to"), HasSubstr(rig.options.workers[0])));
    // These get the pages and the slot that it spoiled.
    expect_identical(answers(*rig.cluster), expected);
  }
}

TEST(Requests, EndWhenCancelledAndWhenTheClusterDoes) {
  Rig rig(test_model("tiny-qwen3"), 2);
  Asking cancelled(rig.ready(), request(5, 900), Pace::kSlow);
  Asking cut_off(*rig.cluster, request(5, 900), Pace::kSlow);
  cancelled.wait_for_tokens(1);
  rig.cluster->cancel(cancelled.id);
  EXPECT_EQ(cancelled.answer().finish, FinishReason::kCancelled);
  rig.stop();
  EXPECT_THAT(cut_off.answer().error, HasSubstr("shutting down"));
}

}  // namespace
}  // namespace shoal::testing
