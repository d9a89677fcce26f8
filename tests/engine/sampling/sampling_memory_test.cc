#include "engine/sampling/sampling_memory.h"

#include <cmath>

#include "tests/support/support.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;

constexpr uint32_t kVocabulary = 10;

TEST(LogitBiases, OrdersByTokenAndKeepsTheOrderOfOneTokensBiases) {
  LogitBiases biases = {{7, 3}, {2, 5}, {7, 1}};
  const LogitBiases copy = biases;
  EXPECT_EQ(copy.entries().data(), biases.entries().data());
  biases.add({2, -1});
  EXPECT_EQ(std::vector(biases.entries().begin(), biases.entries().end()),
            (std::vector<LogitBias>{{2, 5}, {2, -1}, {7, 3}, {7, 1}}));
  EXPECT_EQ(copy.size(), 3);
}

TEST(LogitBiases, AreRefusedForOneBadEntryAnywhere) {
  const auto with = [](LogitBias entry) {
    return [entry] { validate({.logit_bias = {{1, 2}, entry, {8, 3}}}, kVocabulary); };
  };
  EXPECT_NO_THROW(with({5, -INFINITY})());
  EXPECT_THAT(with({5, NAN}), fails_with("nan"));
  EXPECT_THAT(with({5, INFINITY}), fails_with("not inf"));
  EXPECT_THAT(with({-1, 0}), fails_with("token -1"));
  EXPECT_THAT(with({10, 0}), fails_with("token 10"));
}

TEST(SamplingMemory, GivesARowTheBiasesOfASlotsLastRow) {
  SamplingMemory memory(kVocabulary);
  const auto biases = [&](uint32_t slot, SampleRequest request) {
    memory.complete(request, slot, 1);
    return request.params.logit_bias;
  };
  const LogitBiases given = {{3, 1}};
  EXPECT_THAT([&] { biases(0, {.bias_of_slot = 1}); }, fails_with("slot 1 was given no"));
  biases(0, {.params = {.logit_bias = given}});
  EXPECT_EQ(biases(1, {.bias_of_slot = 0}), given);
  EXPECT_TRUE(biases(0, {}).empty());
  EXPECT_THAT([&] { biases(0, {.bias_of_slot = 0}); }, fails_with("slot 0 was given no"));
  EXPECT_EQ(biases(1, {.bias_of_slot = 1}), given);
  const SampleRequest too_many{.params = {.logit_bias = std::vector<LogitBias>(21)}};
  EXPECT_THAT([&] { biases(0, too_many); }, fails_with("21 entries"));
}

TEST(SamplingMemory, MovesAWindowOnAndBackButNotOverAGap) {
  SamplingMemory memory(kVocabulary);
  const auto window = [&](uint32_t position, const std::vector<Token>& recent, bool continues) {
    SampleRequest request{{.penalty_window = 3}, position, recent};
    request.recent_continues = continues;
    memory.complete(request, 0, /*segment_end=*/9);
    return request.recent;
  };
  EXPECT_THAT([&] { window(5, {1}, true); }, fails_with("does not follow"));
  EXPECT_THAT(window(5, {1, 2, 3}, false), ElementsAre(1, 2, 3));
  EXPECT_THAT(window(8, {4, 5, 6}, true), ElementsAre(4, 5, 6));
  EXPECT_THAT(window(6, {9}, true), ElementsAre(2, 3, 9));
  EXPECT_THAT([&] { window(8, {1}, true); }, fails_with("does not follow"));
  EXPECT_THAT([&] { window(4, {}, true); }, fails_with("does not follow"));
  EXPECT_THAT([&] { window(10, {1, 1, 1, 1}, true); }, fails_with("does not follow"));
}

}  // namespace
}  // namespace shoal::testing
