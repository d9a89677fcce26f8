#include "cli/commands/bench.h"

#include <set>
#include <thread>

#include "engine/base/statistics.h"
#include "tests/support/support.h"

namespace shoal::cli {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::SizeIs;
using Phase = BenchTest::Phase;

Measurements measured(const BenchTest& test, const std::vector<Trace>& traces) {
  EXPECT_TRUE(is_complete(test, traces));
  Measurements measurements;
  measurements.add(test, traces);
  return measurements;
}

TEST(BenchFigures, PrefillLastsUntilEveryRequestHasAToken) {
  const Measurements result =
      measured({Phase::kPrefill, 100, 0, 2}, {{10, {}, {14}}, {10, {}, {12}}});
  EXPECT_THAT(result.tokens_per_second, ElementsAre(50));
  EXPECT_THAT(result.first_token_seconds, ElementsAre(4, 2));
  EXPECT_THAT(result.inter_token_seconds, SizeIs(0));
}

TEST(BenchFigures, PrefillAtDepthLeavesOutTheTokensBefore) {
  const std::vector<Trace> traces = {{10, {{100, 11}, {200, 13}}, {17}}};
  const auto rate = [&](uint32_t depth) {
    return measured({Phase::kPrefill, 300 - depth, depth}, traces).tokens_per_second.at(0);
  };
  EXPECT_DOUBLE_EQ(rate(50), 250 / 6.5);
  EXPECT_DOUBLE_EQ(rate(150), 150 / 5.0);
  EXPECT_DOUBLE_EQ(rate(200), 100 / 4.0);
  EXPECT_DOUBLE_EQ(rate(275), 25 / 1.0);
}

TEST(BenchFigures, PrefillAtDepthStartsFromWhatWasCached) {
  const BenchTest test{Phase::kPrefill, 100, 200, 2};
  EXPECT_THAT(measured(test, {{10, {}, {14}, 200}, {10, {}, {14}, 200}}).tokens_per_second,
              ElementsAre(50));
  EXPECT_THAT(measured({Phase::kPrefill, 100, 200}, {{10, {}, {14}, 100}}).tokens_per_second,
              ElementsAre(50));
}

TEST(BenchFigures, DecodeIsTimedOnlyWhileAllStreamsRun) {
  const BenchTest test{Phase::kDecode, 2, 0, 2};
  std::vector<Trace> traces = {{0, {}, {1, 1.1, 1.2, 2, 2.5}}, {0, {}, {2, 2.25, 2.5, 9}}};
  EXPECT_FALSE(is_complete(test, traces));
  traces[0].tokens.push_back(3);
  const Measurements result = measured(test, traces);
  EXPECT_THAT(result.tokens_per_second, ElementsAre(2 + 4));
  EXPECT_THAT(result.inter_token_seconds, ElementsAre(0.5, 0.5, 0.25, 0.25));
}

TEST(BenchFigures, Statistics) {
  const std::vector<double> values = {9, 2, 4, 4, 5, 4, 7, 5};
  EXPECT_EQ(mean(values), 5);
  EXPECT_NEAR(standard_deviation(values), 2.138, 0.001);
  EXPECT_EQ(standard_deviation(std::vector{3.0}), 0);
  EXPECT_EQ(percentile(values, 50), 4);
  EXPECT_EQ(percentile(values, 75), 5);
  EXPECT_EQ(percentile(values, 99), 9);
}

// Answers each request from a thread of its own, with at most `most_tokens`.
class FakeGenerator final : public Generator {
 public:
  RequestId submit(GenerationRequest request, Listener listener) override {
    requests.push_back(request);
    threads_.emplace_back([this, listener, tokens = std::min(request.max_tokens, most_tokens)] {
      listener({.started = true});
      if (!error.empty()) return listener({.finish = FinishReason::kFailed, .error = error});
      for (uint32_t token = 1; token < tokens; ++token) listener({.sample = Sample{}});
      listener({.sample = Sample{}, .finish = FinishReason::kLength});
    });
    return requests.size();
  }
  void cancel(RequestId /*id*/) override {}

  uint32_t most_tokens = 100;
  std::string error;
  std::vector<GenerationRequest> requests;

 private:
  std::vector<std::jthread> threads_;
};

TEST(Bench, SendsADifferentPromptEachTime) {
  FakeGenerator generator;
  const Measurements result = Bench(generator, 50).measure({Phase::kPrefill, 30, 10, 3}, 4);
  EXPECT_THAT(result.tokens_per_second, SizeIs(4));
  EXPECT_THAT(result.first_token_seconds, SizeIs(12));
  std::set<std::vector<Token>> prompts;
  for (const GenerationRequest& request : generator.requests) {
    EXPECT_THAT(request.prompt, Each(::testing::Lt(50)));
    if (request.prompt.size() == 40) prompts.insert(request.prompt);
  }
  EXPECT_THAT(prompts, SizeIs(12));
}

TEST(Bench, TimesAsManyDecodeStepsAsAsked) {
  FakeGenerator generator;
  EXPECT_THAT(Bench(generator, 50).measure({Phase::kDecode, 8}, 2).inter_token_seconds, SizeIs(16));
}

TEST(Bench, NamesWhyARequestEndedEarly) {
  FakeGenerator cramped;
  cramped.most_tokens = 5;
  EXPECT_THAT([&] { Bench(cramped, 50).measure({Phase::kDecode, 8}, 1); },
              shoal::testing::fails_with("ran out of context"));
  FakeGenerator broken;
  broken.error = "a worker is lost";
  EXPECT_THAT([&] { Bench(broken, 50).measure({Phase::kPrefill, 8}, 1); },
              shoal::testing::fails_with("a worker is lost"));
}

}  // namespace
}  // namespace shoal::cli
