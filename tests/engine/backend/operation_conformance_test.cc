// The operations on activations and caches, on every back end, against the reference.
#include <numeric>

#include "engine/check/recurrence.h"
#include "tests/engine/backend/conformance.h"

namespace shoal::testing {
namespace {

// Steps in which each sequence adds so many tokens. Their pages are scattered.
std::vector<Batch> steps_of(const std::vector<std::vector<uint32_t>>& lengths,
                            uint32_t pages_each) {
  const size_t sequences = lengths[0].size();
  std::vector<uint32_t> pages(sequences * pages_each);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937(2));
  std::vector<uint32_t> positions(sequences);
  std::vector<Batch> steps;
  for (const std::vector<uint32_t>& step : lengths) {
    Batch& batch = steps.emplace_back();
    for (uint32_t slot = 0; slot < sequences; ++slot) {
      if (step[slot] == 0) continue;
      const uint32_t* first = &pages[size_t{slot} * pages_each];
      batch.segments.push_back({slot, positions[slot], step[slot], 1, {first, first + pages_each}});
      batch.tokens.resize(batch.tokens.size() + step[slot]);
      positions[slot] += step[slot];
    }
  }
  return steps;
}

// Of attention whose queries and weights are rounded to int16, each by up to 2^-16 of the largest.
constexpr double kShortError = kHalfError / 16;

// Heads of other sizes, and F32 caches, never go to a GPU's matrix cores.
template <typename Compute>
void expect_attends_alike(uint32_t head_size, CacheType key_type, CacheType value_type,
                          Compute compute) {
  const bool tiled = key_type != CacheType::kF32 && value_type != CacheType::kF32 &&
                     head_size % 32 == 0 && head_size <= 256;
  const bool quantized = is_quantized(key_type) || is_quantized(value_type);
  expect_conforms(quantized ? kShortError : 5 * kRoundingError, compute, Errors::kLargest,
                  tiled ? kHalfError : 0);
}

void expect_attention_conforms(const AttentionConfig& config, CacheType key_type,
                               CacheType value_type,
                               const std::vector<std::vector<uint32_t>>& lengths,
                               uint32_t pages_each, bool has_sinks = false) {
  // The last step is done again with other tokens, as after a rejected draft.
  std::vector<Batch> steps = steps_of(lengths, pages_each);
  steps.push_back(steps.back());
  expect_attends_alike(config.head_size, key_type, value_type, [&](Rig& rig) {
    const uint64_t values = lengths[0].size() * pages_each * kPageTokens * config.kv_width();
    const KvCache cache{rig.poisoned(cache_bytes(key_type, values)),
                        rig.poisoned(cache_bytes(value_type, values)), key_type, value_type};
    const Buffer* sinks = has_sinks ? &rig.buffer(rig.random(config.heads, 3)) : nullptr;
    Values all;
    for (const Batch& batch : steps) {
      const Rows queries = rig.random_rows(batch.rows(), config.gated_query_width());
      const Rows keys = rig.random_rows(batch.rows(), config.kv_width());
      const Rows output = rig.random_rows(batch.rows(), config.query_width());
      rig.backend->begin_step(batch);
      rig.backend->attend(config, queries, keys, rig.random_rows(batch.rows(), config.kv_width()),
                          cache, sinks, output);
      append(all, rig.read(output));
    }
    return all;
  });
}

TEST(OperationConformance, AttendsOverRaggedBatches) {
  const std::vector<std::vector<uint32_t>> lengths = {
      {37, 1, 0}, {1, 31, 2}, {1, 1, 1}, {30, 1, 0}};
  using enum CacheType;
  expect_attention_conforms({4, 2, 256, true}, kF16, kF16, lengths, 3);
  expect_attention_conforms({9, 3, 80}, kF32, kF16, lengths, 3);
  expect_attention_conforms({2, 2, 64}, kF16, kF32, lengths, 3);
  expect_attention_conforms({35, 1, 16, true}, kF32, kF32, lengths, 3);
  expect_attention_conforms({6, 1, 160}, kF16, kF16, {{7, 1}, {1, 3}}, 1);
  expect_attention_conforms({35, 1, 32, true}, kF16, kF16, {{3, 1}, {1, 2}}, 1);
}

TEST(OperationConformance, AttendsBothWaysWithinEachText) {
  const Batch batch = steps_of({{70, 1, 17, 16}}, 3)[0];
  for (const AttentionConfig config : {AttentionConfig{3, 3, 32}, {2, 2, 80}, {4, 2, 16}}) {
    expect_conforms(5 * kRoundingError, [&](Rig& rig) {
      const Rows queries = rig.random_rows(batch.rows(), config.query_width());
      const Rows keys = rig.random_rows(batch.rows(), config.kv_width());
      const Rows values = rig.random_rows(batch.rows(), config.kv_width());
      const Rows output = rig.random_rows(batch.rows(), config.query_width());
      rig.backend->begin_step(batch);
      rig.backend->attend_both_ways(config, queries, keys, values, output);
      return rig.read(output);
    });
  }
}

TEST(OperationConformance, AppliesGeluFarIntoBothTails) {
  expect_conforms(kRoundingError, [](Rig& rig) {
    const Rows rows = rig.random_rows(5, 96);
    rig.backend->scale(rows, 8);
    rig.backend->gelu(rows);
    return rig.read(rows);
  });
}

TEST(OperationConformance, AttendsWithAGivenScale) {
  using enum CacheType;
  expect_attention_conforms({16, 8, 64, false, 1.0F / 64}, kF16, kF16, {{7, 1}, {1, 3}}, 1);
  expect_attention_conforms({2, 1, 64, false, 0.2F}, kQ8_0, kQ8_0, {{7, 1}, {1, 3}}, 1);
}

TEST(OperationConformance, AttendsBesideSinks) {
  const std::vector<std::vector<uint32_t>> lengths = {{130, 1}, {1, 3}};
  using enum CacheType;
  expect_attention_conforms({6, 2, 64}, kF16, kF16, lengths, 5, /*has_sinks=*/true);
  expect_attention_conforms({3, 1, 32, true}, kF32, kF32, lengths, 5, /*has_sinks=*/true);
  expect_attention_conforms({70, 1, 32}, kQ8_0, kQ8_0, {{2}, {1}}, 1, /*has_sinks=*/true);
}

TEST(OperationConformance, AttendsWithGroupsThatDoNotDivideABlock) {
  using enum CacheType;
  expect_attention_conforms({24, 2, 128}, kF16, kF16, {{7, 1}, {1, 3}}, 1);
}

TEST(OperationConformance, AttendsOverQuantizedCaches) {
  const std::vector<std::vector<uint32_t>> lengths = {{35, 1}, {1, 2}, {3, 1}};
  using enum CacheType;
  expect_attention_conforms({8, 1, 256, true}, kQ8_0, kQ8_0, {{5}, {2}}, 1);
  expect_attention_conforms({6, 2, 96}, kQ4_0, kQ4_0, lengths, 2);
  expect_attention_conforms({2, 2, 64}, kF16, kQ8_0, lengths, 2);
  expect_attention_conforms({7, 1, 32, true}, kQ4_0, kF16, lengths, 2);
  expect_attention_conforms({1, 1, 288}, kQ8_0, kF32, {{3}, {1}}, 1);
  expect_attention_conforms({1, 1, 32}, kQ8_0, kQ4_0, {{250}, {20}, {1}}, 9);
}

// A lone token attends only to itself, so its output is its value as the cache holds it.
TEST(OperationConformance, RoundsCachedValuesByTheStatedRule) {
  const auto blocks = [](std::initializer_list<Values> starts) {
    Values all;
    for (const Values& start : starts) {
      append(all, start);
      all.resize(round_up<size_t>(all.size(), kCacheBlockValues));
    }
    return all;
  };
  const Values given = blocks({{8, -8, 2.5F, 0.7F}, {0}, {4, -1.1F, 0.2F}});
  const std::pair<CacheType, Values> cases[] = {
      {CacheType::kQ4_0, blocks({{7, -8, 2, 1}, {0}, {4, -1, 0}})},
      {CacheType::kQ8_0, blocks({{7.9375F, -8, 2.5F, 0.6875F}, {0}, {4, -1.09375F, 0.1875F}})}};
  const AttentionConfig config{1, 1, 3 * kCacheBlockValues};
  const Batch batch = steps_of({{1}}, 1)[0];
  for (const auto& each : cases) {
    const CacheType type = each.first;
    expect_conforms(kShortError, [&](Rig& rig) {
      const uint64_t bytes = cache_bytes(type, uint64_t{kPageTokens} * config.head_size);
      const KvCache cache{rig.poisoned(bytes), rig.poisoned(bytes), type, type};
      const Rows row = rig.rows(given, config.head_size);
      const Rows output = rig.random_rows(1, config.head_size);
      rig.backend->begin_step(batch);
      rig.backend->attend(config, row, row, row, cache, nullptr, output);
      const Values held = rig.read(output);
      EXPECT_LT(relative_error(held, each.second), kShortError) << rig.backend->name();
      return held;
    });
  }
}

TEST(OperationConformance, AttendsAcrossStretchesAndThreads) {
  expect_attention_conforms({3, 1, 32}, CacheType::kF16, CacheType::kF16,
                            {{250}, {261}, {1}, {1}, {254}, {3}, {1}}, 25);
}

TEST(OperationConformance, AttendsOverLongContextsAndWideHeads) {
  using enum CacheType;
  expect_attends_alike(32, kF16, kF16, [](Rig& rig) {
    // The layout of a page is the back end's own, so all but the newest keys are left zero.
    const AttentionConfig config{2, 1, 32};
    Batch batch = steps_of({{40}}, 140)[0];
    const uint64_t bytes = cache_bytes(kF16, uint64_t{140} * kPageTokens * config.kv_width());
    const KvCache cache{rig.backend->allocate(bytes), rig.backend->allocate(bytes)};
    Values all;
    for (const auto& [position, length] : {std::pair(0U, 40U), {4090U, 40U}, {4400U, 2U}}) {
      batch.segments[0].position = position;
      batch.tokens.resize(batch.segments[0].length = length);
      const Rows queries = rig.random_rows(length, config.query_width());
      const Rows keys = rig.rows(rig.random(size_t{length} * 32, 3), 32);
      const Rows output = rig.random_rows(length, config.query_width());
      rig.backend->begin_step(batch);
      rig.backend->attend(config, queries, keys, keys, cache, nullptr, output);
      append(all, rig.read(output));
    }
    return all;
  });
  expect_attention_conforms({2, 1, 400, true}, kF16, kF16, {{35}, {1}}, 2);
}

TEST(OperationConformance, ConvolvesAcrossStepsDraftsAndSnapshots) {
  for (const uint32_t taps : {1, 2, 4}) {
    expect_conforms(kRoundingError,
                    [taps](Rig& rig) { return check::convolution(rig, 67 * 16, taps); });
  }
}

TEST(OperationConformance, ConvolvesWithTapsApartAndIntoWiderRows) {
  expect_conforms(kRoundingError, [](Rig& rig) { return check::convolution(rig, 272, 4, 3); });
  expect_conforms(kRoundingError, [](Rig& rig) { return check::convolution(rig, 48, 3, 4, 96); });
}

TEST(OperationConformance, FollowsTheDeltaRuleAcrossStepsDraftsAndSnapshots) {
  for (const DeltaNetConfig net :
       {DeltaNetConfig{1, 2, 128, 1}, {2, 6, 48, 1}, {2, 2, 16, 1}, {1, 1, 144, 1}}) {
    expect_conforms(10 * kRoundingError, [net](Rig& rig) { return check::delta_rule(rig, net); });
  }
}

TEST(OperationConformance, ConvolvesAndFollowsTheDeltaRuleInOne) {
  for (const DeltaNetConfig net :
       {DeltaNetConfig{1, 2, 128, 4}, {2, 4, 48, 2}, {2, 4, 16, 4, true}, {1, 1, 144, 4}}) {
    expect_conforms(20 * kRoundingError, [net](Rig& rig) { return check::delta_rule(rig, net); });
  }
}

TEST(OperationConformance, FollowsTheDeltaRuleWithValueHeadsGroupedByKey) {
  expect_conforms(10 * kRoundingError,
                  [](Rig& rig) { return check::delta_rule(rig, {2, 6, 16, 1, true}); });
}

TEST(OperationConformance, FollowsTheDeltaRuleWithEachGateAndDecay) {
  using enum GateFunction;
  for (const DeltaNetConfig& net : {DeltaNetConfig{2, 2, 128, 1, false, kLogistic, true, -5},
                                    {3, 3, 48, 4, false, kLogistic, true},
                                    {1, 2, 144, 1, false, kSilu, true},
                                    {1, 3, 32, 4, false, kLogistic, false, -0.5F}}) {
    expect_conforms(20 * kRoundingError, [&](Rig& rig) { return check::delta_rule(rig, net); });
  }
}

TEST(OperationConformance, AddsMultiplesAndScales) {
  for (const Subject& subject : subjects()) {
    Rig rig(subject.open());
    const Rows all = rig.rows({1, 2, 3, 4, 5, 6, 7, 8}, 2);
    rig.backend->add(rig.rows({8, -4, 2, 0, 1, 12}, 2), 0.25F, {all.buffer, 3, 2});
    rig.backend->scale({all.buffer, 2, 2}, -3);
    EXPECT_EQ(rig.read(all), (Values{-9, -3, -10.5F, -12, 5.25F, 9, 7, 8})) << subject.name;
  }
  expect_conforms(kRoundingError, [](Rig& rig) {
    const Rows sum = rig.random_rows(5, 77);
    rig.backend->add(rig.random_rows(5, 77), 0.22F, sum);
    rig.backend->scale(sum, 12);
    return rig.read(sum);
  });
}

TEST(OperationConformance, Normalises) {
  for (const uint32_t width : {1, 77, 100, 4096, 5152}) {
    expect_conforms(kRoundingError, [width](Rig& rig) {
      const Rows rows = rig.random_rows(9, width);
      const Buffer& weights = rig.buffer(rig.random(width));
      return rig.read_made(rows, [&] { rig.backend->norm(rows, weights, 0.01F, rows); });
    });
  }
}

TEST(OperationConformance, NormalisesAboutTheMean) {
  // The mean is 4, and the variance 5.
  expect_gives({-1, 0, 1, -3}, [](Rig& rig) {
    const Rows rows = rig.rows({1, 3, 5, 7}, 4);
    rig.backend->layer_norm(rows, rig.buffer(Values{1, 3, 6, -2}), rig.buffer(Values{0, 1, -1, -1}),
                            4);
    return rig.read(rows);
  });
  for (const uint32_t width : {77, 128}) {
    expect_conforms(kRoundingError, [width](Rig& rig) {
      const Rows rows = rig.random_rows(9, width);
      const Buffer& weights = rig.buffer(rig.random(width));
      rig.backend->layer_norm(rows, weights, rig.buffer(rig.random(width)), 0.01F);
      return rig.read(rows);
    });
  }
}

TEST(OperationConformance, NormalisesRowsThatAreCutInTwo) {
  for (const Subject& subject : subjects()) {
    Rig rig(subject.open());
    // The whole rows are (1, 2, 3) and (4, 2, 2). Half their sums of squares are 7 and 12.
    const Rows left = rig.rows({1, 2, 4, 2}, 2);
    const Rows sums = rig.rows({-1, 8, -2, 3}, 2);
    rig.backend->add_squares(left, 0.5F, sums, 1);
    rig.backend->add_squares(rig.rows({3, 2}, 1), 0.5F, sums, 1);
    EXPECT_EQ(rig.read(sums), (Values{-1, 15, -2, 15})) << subject.name;
    rig.backend->norm_by(left, sums, 1, rig.buffer(Values{2, -1}), 1);
    EXPECT_EQ(rig.read(left), (Values{0.5F, -0.5F, 2, -0.5F})) << subject.name;
  }
  expect_conforms(kRoundingError, [](Rig& rig) {
    const Rows sums = rig.rows(Values(6), 2);
    Values all;
    for (const auto& [column, width] : {std::pair(0U, 6144U), {1U, 77U}}) {
      const Rows rows = rig.random_rows(3, width);
      rig.backend->add_squares(rows, 1 / static_cast<float>(width), sums, column);
      rig.backend->norm_by(rows, sums, column, rig.buffer(rig.random(width)), 0.01F);
      append(all, rig.read(rows));
    }
    return all;
  });
}

TEST(OperationConformance, Rotates) {
  for (const bool adjacent : {false, true}) {
    expect_conforms(kRoundingError, [adjacent](Rig& rig) {
      // Either whole heads, or a part of normalised heads that each have a gate after them.
      const Rows heads = rig.random_rows(5, adjacent ? 3 * 48 : 3 * 96);
      const Buffer* norm = adjacent ? nullptr : &rig.buffer(rig.random(48));
      rig.backend->rotate({norm, 1e-6F, rig.random_rows(5, adjacent ? 48 : 12), 3, 48, adjacent},
                          heads);
      return rig.read(heads);
    });
  }
}

TEST(OperationConformance, RotatesTheMiddleOrTheEndOfAHeadEitherWay) {
  for (const Rotation& kind :
       {Rotation{.head_size = 512, .adjacent = true, .norms_without_weights = true, .first = 448},
        {.head_size = 128, .adjacent = true, .first = 64, .backwards = true},
        {.head_size = 112, .norms_without_weights = true, .first = 16, .backwards = true}}) {
    expect_conforms(kRoundingError, [&](Rig& rig) {
      Rotation rotation = kind;
      rotation.epsilon = 0.01F;
      rotation.heads = 9;
      rotation.angles = rig.random_rows(2, 64);
      const Rows heads = rig.random_rows(2, 9 * kind.head_size);
      rig.backend->rotate(rotation, heads);
      return rig.read(heads);
    });
  }
}

TEST(OperationConformance, EndsARotationWithAHadamardTransform) {
  for (const uint32_t size : {96, 256}) {
    expect_conforms(kRoundingError, [size](Rig& rig) {
      const Rows heads = rig.random_rows(2, 9 * 2 * size);
      const Buffer& norm = rig.buffer(rig.random(size));
      rig.backend->rotate({&norm, 1e-6F, rig.random_rows(2, 24), 9, size, false, true}, heads);
      return rig.read(heads);
    });
  }
}

TEST(OperationConformance, ShortlistsTheLikeliestAndTheNamed) {
  for (const auto& [width, length] :
       {std::pair(9001U, 20U), {1003U, 1003U}, {130U, 1U}, {3U, 2U}}) {
    expect_conforms(kRoundingError, [width, length](Rig& rig) {
      Values logits = rig.random(size_t{4} * width, 4);
      for (uint32_t i = 0; i < width; ++i) {
        logits[i] = std::round(logits[i]);              // many ties
        logits[width + i] = i % 3 == 0 ? -0.0F : 0.0F;  // only ties
        logits[2 * width + i] =
            static_cast<float>(i) / 8 - 2000;  // the best are the last, and neighbours
      }
      return check::shortlists_of(rig, rig.rows(logits, width), length);
    });
  }
}

TEST(OperationConformance, ShortlistsSayWhichRowsAreNotFinite) {
  constexpr uint32_t kWidth = 300;
  for (const Subject& subject : subjects()) {
    Rig rig(subject.open());
    Values logits = rig.random(size_t{5} * kWidth);
    logits[kWidth - 1] = NAN;
    logits[kWidth] = INFINITY;
    logits[2 * kWidth + 130] = -INFINITY;
    std::fill_n(&logits[size_t{3} * kWidth], kWidth, NAN);
    const Values lists = check::shortlists_of(rig, rig.rows(logits, kWidth), 2);
    for (size_t row = 0; row < 5; ++row) {
      EXPECT_EQ(std::isnan(lists[(row + 1) * lists.size() / 5 - 1]), row < 4) << subject.name;
    }
  }
}

}  // namespace
}  // namespace shoal::testing
