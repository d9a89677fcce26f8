// Draws from a GPU's shortlists, against the Sampler on the whole rows.
#include <numeric>

#include "engine/runtime/head_sampler.h"
#include "tests/engine/backend/conformance.h"
#include "tests/engine/gpu/emulator.h"

namespace shoal::testing {
namespace {

class GpuSampling : public ::testing::Test {
 protected:
  // Returns how many whole rows came from the device.
  uint64_t expect_the_hosts_draws(const Values& logits,
                                  const std::vector<SampleRequest>& requests) {
    const auto rows = static_cast<uint32_t>(requests.size());
    const auto vocabulary = static_cast<uint32_t>(logits.size() / rows);
    Scratch scratch;
    scratch.each({.vocabulary = vocabulary}, {.step_outputs = rows}, true,
                 [&](auto& buffer, uint64_t bytes) { buffer = rig_.backend->allocate(bytes); });
    rig_.backend->upload(std::as_bytes(std::span(logits)), *scratch.logits);
    rig_.backend->finish();
    device_logits_ = {scratch.logits->as<std::byte>(), logits.size() * sizeof(float)};
    whole_bytes_ = 0;
    const unsigned waits = tally_.waits;
    Values room;
    const std::vector<Draw> draws =
        HeadSampler(room).sample(*rig_.backend, scratch, vocabulary, requests);
    EXPECT_EQ(tally_.waits, waits + 1);
    for (size_t row = 0; row < rows; ++row) {
      SCOPED_TRACE(concat("row ", row));
      expect_same(draws[row], {&logits[row * vocabulary], vocabulary}, requests[row]);
    }
    return whole_bytes_ / sizeof(float) / vocabulary;
  }

  static void expect_same(const Draw& draw, std::span<const float> row,
                          const SampleRequest& request) {
    Sample expected;
    try {
      expected = Sampler().sample(row, request);
    } catch (const Error& error) {
      EXPECT_EQ(draw.error, error.what());
      return;
    }
    constexpr float kTolerance = 4e-6F;  // two steps of a float from 16 to 32
    EXPECT_EQ(draw.error, "");
    EXPECT_EQ(draw.sample.token, expected.token);
    EXPECT_NEAR(draw.sample.logprob, expected.logprob, kTolerance);
    EXPECT_EQ(draw.sample.logits, expected.logits);
    ASSERT_EQ(draw.sample.top.size(), expected.top.size());
    for (size_t i = 0; i < expected.top.size(); ++i) {
      EXPECT_EQ(draw.sample.top[i].token, expected.top[i].token);
      EXPECT_NEAR(draw.sample.top[i].logprob, expected.top[i].logprob, kTolerance);
    }
  }

  void count_whole_rows(const gpu::Command& command) {
    const auto* copy = std::get_if<gpu::Copy>(&command);
    if (copy != nullptr && copy->from >= device_logits_.data() &&
        copy->from < device_logits_.data() + device_logits_.size()) {
      whole_bytes_ += copy->bytes;
    }
  }

  Tally tally_;
  std::span<const std::byte> device_logits_;
  uint64_t whole_bytes_ = 0;
  // With room to summarise only some of the rows at a time.
  Rig rig_{make_emulated_backend({.order = Order::kShuffled,
                                  .tally = &tally_,
                                  .fault = [this](gpu::Command& each) { count_whole_rows(each); }}),
           (3 << 20) + 16000};
};

std::vector<Token> likeliest(std::span<const float> row, size_t count) {
  std::vector<Token> tokens(row.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::sort(tokens, {}, [row](Token token) { return std::pair(-row[token], token); });
  tokens.resize(count);
  return tokens;
}

TEST_F(GpuSampling, DrawsAsTheHostDoesWithPenaltiesBiasesAndTies) {
  constexpr uint32_t kVocabulary = 5003;
  Values logits;
  std::vector<SampleRequest> requests;
  for (uint32_t row = 0; row < 96; ++row) {
    const auto pick = [&]<typename T>(std::initializer_list<T> choices) {
      return choices.begin()[rig_.engine() % choices.size()];
    };
    const auto any_token = [&] { return static_cast<Token>(rig_.engine() % kVocabulary); };
    Values values = rig_.random(kVocabulary, 2);
    if (row % 2 == 0) std::ranges::transform(values, values.begin(), roundf);
    SampleRequest request{.params = {.temperature = pick({0.0F, 0.8F, 50.0F}),
                                     .top_k = pick({1U, 20U, 40U}),
                                     .top_p = pick({0.9F, 1.0F}),
                                     .min_p = pick({0.0F, 0.05F}),
                                     .presence_penalty = pick({0.0F, 1.0F, 30.0F, -9.0F}),
                                     .frequency_penalty = pick({0.0F, 0.5F}),
                                     .repeat_penalty = pick({1.0F, 1.5F, 0.5F}),
                                     .seed = row},
                          .position = row,
                          .recent = likeliest(values, pick({0U, 3U, 200U})),
                          .logprobs = pick({false, true}),
                          .top_logprobs = pick({0U, 0U, 20U})};
    request.recent.insert(request.recent.end(), 2, any_token());
    for (const Token token : likeliest(values, pick({0U, 50U}))) {
      request.params.logit_bias.add({token, -INFINITY});
    }
    if (row % 3 == 0) request.params.logit_bias.add({any_token(), 8});
    append(logits, values);
    requests.push_back(request);
  }
  EXPECT_EQ(expect_the_hosts_draws(logits, requests), 0);
}

TEST_F(GpuSampling, DrawsFromARowOfTheRealLength) {
  const SampleRequest request{.params = {.seed = 5}, .logprobs = true, .top_logprobs = 20};
  EXPECT_EQ(expect_the_hosts_draws(rig_.random(248320, 3), {request}), 0);
}

TEST_F(GpuSampling, FetchesOnlyTheWholeRowsThatAreNeeded) {
  const Values logits = rig_.random(size_t{8} * 3000, 2);
  const std::vector<SampleRequest> requests = {
      {.params = {.top_k = 0}},
      {},
      {.all_logits = true},
      {.params = {.temperature = 0, .top_k = 0}},
      {.allowed = {0b1010}},
      {.params = {.top_k = kLongestShortlist}},
      {.params = {.top_k = kLongestShortlist - 1}},
      {.params = {.presence_penalty = 9}, .recent = likeliest({&logits[21000], 3000}, 1500)}};
  EXPECT_EQ(expect_the_hosts_draws(logits, requests), 5);
}

TEST_F(GpuSampling, FailsEachRowAsTheHostDoes) {
  Values logits = rig_.random(size_t{6} * 3000);
  logits[2999] = NAN;
  logits[4000] = -INFINITY;
  const std::vector<SampleRequest> requests = {{},
                                               {},
                                               {.params = {.top_p = 2}},
                                               {.params = {.logit_bias = {{3000, 1}}}},
                                               {.params = {.presence_penalty = 1}, .recent = {-1}},
                                               {}};
  EXPECT_EQ(expect_the_hosts_draws(logits, requests), 2);
}

}  // namespace
}  // namespace shoal::testing
