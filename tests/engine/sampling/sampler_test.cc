#include "engine/sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <random>

#include "engine/sampling/scans.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

// Likeliest first: tokens 2, 0, 3, 1.
const std::vector<float> kLogits = {std::log(0.3F) + 5, std::log(0.05F) + 5, std::log(0.5F) + 5,
                                    std::log(0.15F) + 5};
const SamplingParams kPlain{.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0};

SamplingParams plain_but(void (*change)(SamplingParams&)) {
  SamplingParams params = kPlain;
  change(params);
  return params;
}

// Each count must be within four standard deviations of its expectation.
void expect_odds(const SamplingParams& params, const std::vector<double>& weights,
                 const std::vector<Token>& recent = {}) {
  constexpr int kDraws = 20'000;
  Sampler sampler;
  std::map<Token, int> counts;
  for (uint32_t position = 0; position < kDraws; ++position) {
    ++counts[sampler.sample(kLogits, {params, position, recent}).token];
  }
  double total = 0;
  for (const double weight : weights) total += weight;
  for (Token token = 0; token < std::ssize(weights); ++token) {
    const double p = weights[token] / total;
    EXPECT_NEAR(counts[token], kDraws * p, 4 * std::sqrt(kDraws * p * (1 - p)))
        << "token " << token;
  }
}

TEST(Sampler, DrawsFromTheSoftmax) { expect_odds(kPlain, {0.3, 0.05, 0.5, 0.15}); }

TEST(Sampler, TemperatureIsAPowerOfTheOdds) {
  expect_odds(plain_but([](auto& p) { p.temperature = 0.5F; }), {0.09, 0.0025, 0.25, 0.0225});
  expect_odds(plain_but([](auto& p) { p.temperature = 0; }), {0, 0, 1, 0});
}

TEST(Sampler, CutsByCountMassAndRatio) {
  expect_odds(plain_but([](auto& p) { p.top_k = 2; }), {0.3, 0, 0.5, 0});
  expect_odds(plain_but([](auto& p) { p.top_p = 0.81F; }), {0.3, 0, 0.5, 0.15});
  expect_odds(plain_but([](auto& p) { p.top_p = 0; }), {0, 0, 1, 0});
  expect_odds(plain_but([](auto& p) { p.min_p = 0.2F; }), {0.3, 0, 0.5, 0.15});
  // Top-p sees the odds after top-k: 0.8 / 0.95 is enough.
  expect_odds(plain_but([](auto& p) { p.top_k = 3, p.top_p = 0.81F; }), {0.3, 0, 0.5, 0});
  // Cuts come before the temperature.
  expect_odds(plain_but([](auto& p) { p.min_p = 0.5F, p.temperature = 2; }),
              {std::sqrt(0.3), 0, std::sqrt(0.5), 0});
}

TEST(Sampler, TopPAloneReachesFarIntoAFlatVocabulary) {
  const std::vector<float> flat(10'000, 1.0F);
  Sampler sampler;
  Token highest = 0;
  for (uint32_t position = 0; position < 200; ++position) {
    highest = std::max(
        highest,
        sampler.sample(flat, {plain_but([](auto& p) { p.top_p = 0.5F; }), position}).token);
  }
  EXPECT_THAT(highest, ::testing::AllOf(::testing::Gt(4500), ::testing::Lt(5000)));
}

TEST(Sampler, AppliesBiasAndPenalties) {
  expect_odds(plain_but([](auto& p) { p.logit_bias = {{1, std::log(4.0F)}, {2, -INFINITY}}; }),
              {0.3, 0.2, 0, 0.15});
  expect_odds(plain_but([](auto& p) { p.presence_penalty = std::log(2.0F); }),
              {0.15, 0.05, 0.25, 0.15}, {2, 0, 2});
  expect_odds(plain_but([](auto& p) { p.frequency_penalty = std::log(2.0F); }),
              {0.15, 0.05, 0.125, 0.15}, {2, 0, 2});

  // A repeat penalty divides what is positive and multiplies what is negative.
  const SamplingParams repeat = plain_but([](auto& p) { p.temperature = 0, p.repeat_penalty = 2; });
  Sampler sampler;
  EXPECT_EQ(sampler.sample({{4, 2.1F}}, {repeat, 0, {0}}).token, 1);
  EXPECT_EQ(sampler.sample({{4, 1.9F}}, {repeat, 0, {0, 0}}).token, 0);
  EXPECT_EQ(sampler.sample({{-1, -1.9F}}, {repeat, 0, {0}}).token, 1);
}

TEST(Sampler, ADrawDependsOnlyOnSeedAndPosition) {
  const auto draws = [](uint64_t seed, bool backwards) {
    Sampler sampler;
    SamplingParams params = kPlain;
    params.seed = seed;
    std::vector<Token> tokens(50);
    for (uint32_t i = 0; i < tokens.size(); ++i) {
      const uint32_t position = backwards ? 49 - i : i;
      tokens[position] = sampler.sample(kLogits, {params, position}).token;
    }
    return tokens;
  };
  EXPECT_EQ(draws(7, false), draws(7, true));
  EXPECT_NE(draws(7, false), draws(8, false));
}

// Two races with shared times agree with a chance of 1 / sum(max(p[j] / p[i], q[j] / q[i])) on each
// token i. Draws that walked the sorted odds would hardly ever agree on these rows.
TEST(Sampler, MostlyDrawsTheSameFromLikeOdds) {
  const std::vector<double> one = {0.35, 0.33, 0.32};
  const std::vector<double> other = {0.32, 0.35, 0.33};
  double expected = 0;
  for (size_t i = 0; i < one.size(); ++i) {
    double sum = 0;
    for (size_t j = 0; j < one.size(); ++j) sum += std::max(one[j] / one[i], other[j] / other[i]);
    expected += 1 / sum;
  }
  const auto draw = [](const std::vector<double>& odds, uint32_t position) {
    std::vector<float> logits;
    for (const double each : odds) logits.push_back(static_cast<float>(std::log(each)));
    return Sampler().sample(logits, {kPlain, position}).token;
  };
  constexpr int kDraws = 20'000;
  int agreed = 0;
  for (uint32_t position = 0; position < kDraws; ++position) {
    agreed += draw(one, position) == draw(other, position) ? 1 : 0;
  }
  EXPECT_NEAR(agreed, kDraws * expected, 4 * std::sqrt(kDraws * expected * (1 - expected)));
}

TEST(Sampler, ReportsTheModelsOwnLogprobs) {
  const SamplingParams params =
      plain_but([](auto& p) { p.temperature = 0.1F, p.logit_bias = {{1, 50}}; });
  const Sample sample = Sampler().sample(
      kLogits, {.params = params, .logprobs = true, .top_logprobs = 2, .all_logits = true});
  EXPECT_EQ(sample.token, 1);
  EXPECT_NEAR(sample.logprob, std::log(0.05), 1e-5);
  ASSERT_EQ(sample.top.size(), 2U);
  EXPECT_EQ(sample.top[0].token, 2);
  EXPECT_NEAR(sample.top[0].logprob, std::log(0.5), 1e-5);
  EXPECT_EQ(sample.top[1].token, 0);
  EXPECT_EQ(sample.logits, kLogits);
}

TEST(Sampler, RefusesWhatCannotBeSampled) {
  Sampler sampler;
  const auto with = [&](void (*change)(SamplingParams&)) {
    return [&sampler, change] { sampler.sample({{1, 2}}, {plain_but(change), 0, {5}}); };
  };
  EXPECT_THAT([&] { sampler.sample({{1, NAN}}, {}); }, fails_with("NaN"));
  EXPECT_THAT([&] { sampler.sample({{INFINITY, 1}}, {}); }, fails_with("infinity"));
  EXPECT_THAT(with([](auto& p) { p.temperature = -1; }), fails_with("temperature"));
  EXPECT_THAT(with([](auto& p) { p.top_p = NAN; }), fails_with("top_p"));
  EXPECT_THAT(with([](auto& p) { p.logit_bias = {{2, 1}}; }), fails_with("token 2"));
  EXPECT_THAT(with([](auto& p) { p.presence_penalty = 1; }), fails_with("token 5"));
  const SamplingParams none = plain_but([](auto& p) { p.logit_bias = {{0, -INFINITY}}; });
  EXPECT_THAT([&] { sampler.sample({{1.0F}}, {none}); }, fails_with("bans every token"));
}

TEST(Sampler, ChoosesOnlyWhatTheMaskAllows) {
  std::vector<float> logits(150);
  for (size_t token = 0; token < logits.size(); ++token) logits[token] = static_cast<float>(token);
  Sampler sampler;
  const auto likeliest = [&](TokenMask mask) {
    return sampler.sample(logits, {.params = {.top_k = 1}, .allowed = std::move(mask)}).token;
  };
  EXPECT_EQ(likeliest({}), 149);
  EXPECT_EQ(likeliest({0b110}), 2);
  EXPECT_EQ(likeliest({1, 0b100, 0}), 66);
  EXPECT_EQ(likeliest({0, 0, 0xffff000000000001U}), 128);
  EXPECT_THAT([&] { likeliest({0}); }, fails_with("that the format allows"));
  EXPECT_THAT([&] { likeliest({1, 1, 1, 1}); }, fails_with("too long"));
}

TEST(Sampler, OrdersFewOrManyOfTheLikeliestAsAStableSortDoes) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 4);
  std::vector<float> logits;
  std::vector<TokenLogprob> sorted;
  for (Token token = 0; token < 30'000; ++token) {
    const float value = normal(random);
    const float kinds[] = {value, value * 1e30F, std::round(value), 0.0F, -0.0F, -INFINITY};
    logits.push_back(kinds[random() % std::size(kinds)]);
    if (std::isfinite(logits.back())) sorted.push_back({token, logits.back()});
  }
  std::ranges::stable_sort(sorted, std::greater(), &TokenLogprob::logprob);
  for (const size_t count : {1, 40, 8000, 15'000, 30'000}) {
    std::vector<TokenLogprob> best;
    find_likeliest(logits, count, best);
    EXPECT_EQ(best.size(), std::min(count, sorted.size()));
    EXPECT_TRUE(std::ranges::equal(best, std::span(sorted).first(best.size()))) << count;
  }
}

TEST(Sampler, TakesSoundDefaultsFromTheFile) {
  gguf::Metadata metadata;
  metadata.add("general.sampling.temp", 0.5);
  metadata.add("general.sampling.top_k", int64_t{20});
  metadata.add("general.sampling.top_p", 7.0);
  metadata.add("general.sampling.min_p", std::string_view("high"));
  EXPECT_EQ(default_sampling(metadata), (SamplingParams{.temperature = 0.5F, .top_k = 20}));
}

}  // namespace
}  // namespace shoal::testing
