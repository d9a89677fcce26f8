#include "engine/check/attention_cases.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/check/sparse.h"

namespace shoal::check {

namespace {

// One sequence, whose steps attend both with and without splitting its context.
template <typename RunStep>
Values over_prompt_and_decode(Rig& rig, RunStep run_step) {
  Values all;
  Batch batch{{}, {{.pages = {4, 0, 3, 1, 2}}}};
  for (const uint32_t length : {70, 60, 6, 1}) {
    Segment& segment = batch.segments[0];
    segment.position += std::exchange(segment.length, length);
    batch.tokens.resize(length);
    rig.backend->begin_step(batch);
    append(all, run_step(length));
  }
  return all;
}

Values attention(Rig& rig, const AttentionConfig& config, const Rope& rope, CacheType type,
                 bool has_sinks) {
  const uint64_t values = uint64_t{5} * kPageTokens * config.kv_width();
  const KvCache cache{rig.backend->allocate(cache_bytes(type, values)),
                      rig.backend->allocate(cache_bytes(type, values)), type, type};
  const Buffer* sinks = has_sinks ? &rig.buffer(rig.random(config.heads, 3)) : nullptr;
  return over_prompt_and_decode(rig, [&](uint32_t tokens) {
    const Rows queries = rig.random_rows(tokens, config.gated_query_width());
    const Rows keys = rig.random_rows(tokens, config.kv_width());
    const Rows cached = rig.random_rows(tokens, config.kv_width());
    const Rows output = rig.random_rows(tokens, config.query_width());
    const Buffer& norm = rig.buffer(rig.random(config.head_size, 0.5F));
    const Rotation of_queries{&norm,
                              1e-6F,
                              rig.random_rows(tokens, rope.size),
                              config.heads,
                              config.head_size,
                              rope.adjacent,
                              is_quantized(type)};
    // The least change to a key could change its codes, so quantized ones are turned by nothing.
    Rotation of_keys{.angles = {&norm, tokens, 0}, .head_size = config.head_size};
    if (!is_quantized(type)) of_keys = of_queries;
    of_keys.heads = config.kv_heads;
    return rig.read_made(output, [&] {
      rig.backend->rotate_and_attend(of_queries, of_keys, config, queries, keys, cached, cache,
                                     sinks, output);
    });
  });
}

// From 4,096 tokens on, a GPU rescales its sums for larger scores. A page may stand for several
// stretches of a sequence, so few need to be filled. The deep token comes alone, and then beside a
// prompt, which takes it through prefill's kernel at little cost to the reference.
Values deep_attention(Rig& rig, const AttentionConfig& config) {
  constexpr uint32_t kFarPosition = 4096;
  constexpr uint32_t kPrompt = kPageTokens + 1;
  const uint32_t width = config.kv_width();
  const uint64_t bytes = cache_bytes(CacheType::kF16, uint64_t{6} * kPageTokens * width);
  const KvCache cache{rig.backend->allocate(bytes), rig.backend->allocate(bytes)};
  const Rows queries = rig.random_rows(1 + kPrompt, config.gated_query_width());
  const Rows output = rig.random_rows(1 + kPrompt, config.query_width());
  const auto first = [](Rows rows, uint32_t count) { return Rows{rows.buffer, count, rows.width}; };

  Values keys = rig.random(size_t{2} * kPageTokens * width);
  append(keys, rig.random(size_t{kPageTokens} * width, 3));
  const Batch filling{std::vector<Token>(size_t{3} * kPageTokens),
                      {{.length = 3 * kPageTokens, .pages = {0, 1, 2}}}};
  const Rows values = rig.random_rows(filling.rows(), width);
  rig.backend->begin_step(filling);
  rig.backend->attend(config, first(queries, 0), rig.rows(keys, width), values, cache, nullptr,
                      output);

  Segment deep{.position = kFarPosition + kPageTokens, .length = 1};
  for (uint32_t page = 0; page < kFarPosition / kPageTokens; ++page) deep.pages.push_back(page % 2);
  deep.pages.insert(deep.pages.end(), {2, 3});
  const Segment prompt{.slot = 1, .length = kPrompt, .pages = {4, 5}};
  Values all;
  for (const Batch& batch :
       {Batch{{0}, {deep}}, Batch{std::vector<Token>(1 + kPrompt), {deep, prompt}}}) {
    const Rows own = rig.random_rows(batch.rows(), width);
    rig.backend->begin_step(batch);
    rig.backend->attend(config, first(queries, own.count), own, own, cache, nullptr,
                        first(output, own.count));
    append(all, rig.read(first(output, 1)));
  }
  return all;
}

Values norm_in_two_steps(Rig& rig) {
  const Rows rows = rig.random_rows(3, kCheckedWidth);
  const Rows means = rig.rows(Values(6, 0.5F), 2);
  rig.backend->add_squares(rows, 1.0F / kCheckedWidth, means, 1);
  rig.backend->norm_by(rows, means, 1, rig.buffer(rig.random(kCheckedWidth)), 1e-6F);
  return rig.read(rows);
}

// Heads with a norm that has no weights, and then turned back by other angles.
Values rotation_and_its_undoing(Rig& rig, uint32_t head_size, const Rope& rope) {
  const Rows heads = rig.random_rows(3, 2 * head_size);
  for (const bool backwards : {false, true}) {
    rig.backend->rotate({.epsilon = 1e-6F,
                         .angles = rig.random_rows(heads.count, rope.size),
                         .heads = 2,
                         .head_size = head_size,
                         .adjacent = rope.adjacent,
                         .norms_without_weights = !backwards,
                         .first = rope.trailing ? head_size - rope.size : 0,
                         .backwards = backwards},
                        heads);
  }
  return rig.read(heads);
}

Case rotation_case(uint32_t head_size, const Rope& rope) {
  return {"rotation", kMixerError,
          [=](Rig& rig) { return rotation_and_its_undoing(rig, head_size, rope); }};
}

// As quantized records have it, with no turn.
Values hadamard_transform(Rig& rig, uint32_t head_size) {
  const Rows heads = rig.random_rows(3, 2 * head_size);
  rig.backend->rotate({.angles = {heads.buffer, heads.count, 0},
                       .heads = 2,
                       .head_size = head_size,
                       .hadamard = true},
                      heads);
  return rig.read(heads);
}

Values layer_norm(Rig& rig, uint32_t width) {
  const Rows rows = rig.random_rows(3, width);
  const Buffer& weights = rig.buffer(rig.random(width));
  rig.backend->layer_norm(rows, weights, rig.buffer(rig.random(width)), 1e-6F);
  return rig.read(rows);
}

// Of attention with a cache that matrix cores take, in the blocks that a long prompt would have.
Case in_whole_tiles(std::string name, std::function<Values(Rig&)> compute) {
  return {.name = std::move(name),
          .tolerance = kHalfError,
          .compute = std::move(compute),
          .wants_whole_tiles = true};
}

std::vector<Case> whole_context_cases(const Attention& body, const Rope& rope, Heads heads) {
  AttentionConfig shape = body.shape;
  if (heads == Heads::kFew) {
    shape.heads /= shape.kv_heads;
    shape.kv_heads = 1;
  }
  const auto with = [&](CacheType type) {
    return [shape, rope, type, has_sinks = body.has_sinks](Rig& rig) {
      return attention(rig, shape, rope, type, has_sinks);
    };
  };
  const Case usual = in_whole_tiles("rotation and attention", with(CacheType::kF16));
  const Case deep = in_whole_tiles("attention, deep in a context",
                                   [shape](Rig& rig) { return deep_attention(rig, shape); });
  if (heads == Heads::kAll) return {usual, deep};
  std::vector<Case> cases = {usual,
                             {"attention of a short prompt", kHalfError, with(CacheType::kF16)},
                             {"attention, F32 cache", kMixerError, with(CacheType::kF32)},
                             deep};
  // Other heads are refused a quantized cache.
  if (shape.head_size % kCacheBlockValues == 0) {
    cases.push_back(in_whole_tiles("attention, Q8_0 cache", with(CacheType::kQ8_0)));
    cases.push_back(in_whole_tiles("attention, Q4_0 cache", with(CacheType::kQ4_0)));
  }
  return cases;
}

// A GPU reads 128 records at a time, for 16 heads or for 32.
constexpr uint32_t kRecordsOfTwoStretches = 140;
constexpr uint32_t kHeadsOfAWideBlock = 17;

std::vector<Case> sparse_cases(Sparsity sparsity, Heads heads) {
  AttentionConfig& shape = sparsity.shape;
  if (heads == Heads::kFew) {
    // A second KV head lies at an offset in each record.
    const uint32_t group = std::min(shape.heads / shape.kv_heads, kHeadsOfAWideBlock);
    shape.kv_heads = std::min(shape.kv_heads, 2U);
    shape.heads = group * shape.kv_heads;
  }
  // How records come about is the pooler's affair, and more tokens would only take longer.
  sparsity.period = std::min(sparsity.period, 2U);
  Picking& picking = sparsity.picking;
  picking.budget = std::min(picking.budget, ceil_div(kRecordsOfTwoStretches, picking.records));
  const uint32_t depth =
      std::max(sparsity.window, sparsity.period * (kRecordsOfTwoStretches + 3 * picking.records));
  const auto with = [&](CacheType type) {
    sparsity.key_type = sparsity.value_type = type;
    return [sparsity, depth](Rig& rig) { return sparse_attention(rig, sparsity, depth); };
  };
  if (sparsity.period == 0) return {{"attention to a window", kMixerError, with(CacheType::kF32)}};
  std::vector<Case> cases = {{"sparse attention", kHalfError, with(CacheType::kF16)}};
  if (heads == Heads::kAll) return cases;
  cases.push_back({"sparse attention, F32 cache", kMixerError, with(CacheType::kF32)});
  if (shape.head_size % kCacheBlockValues == 0) {
    cases.push_back({"Hadamard transform", kRoundingError,
                     [size = shape.head_size](Rig& rig) { return hadamard_transform(rig, size); }});
    cases.push_back({"sparse attention, Q8_0 cache", kHalfError, with(CacheType::kQ8_0)});
    cases.push_back({"sparse attention, Q4_0 cache", kHalfError, with(CacheType::kQ4_0)});
  }
  return cases;
}

std::vector<Case> pooler_cases(const Pooler& pooler) {
  // The deep tokens end a pool that began in the history, and then end it again.
  const uint32_t depth = 2 * std::max(pooler.shape.record.period, 2U) - 3;
  std::vector<Case> cases = {{"pooling", kMixerError, [=](Rig& rig) {
                                return pooling(rig, pooler.shape, pooler.gated, deep_steps(depth));
                              }}};
  if (pooler.norms_tokens) {
    cases.push_back({"layer norm", kRoundingError,
                     [=](Rig& rig) { return layer_norm(rig, pooler.shape.row_width()); }});
  }
  return cases;
}

std::vector<Case> indexer_cases(Indexer indexer, Heads heads) {
  // A GPU picks from over 4,096 pools in two rounds.
  constexpr uint32_t kPoolsOfTwoRounds = 4400;
  if (heads == Heads::kAll) {
    indexer.keys.shape.record.period = 1;
    return {{"indexer", 0,
             [=](Rig& rig) { return picks(rig, indexer, CacheType::kF16, kPoolsOfTwoRounds); }}};
  }
  std::vector<Case> cases = pooler_cases(indexer.keys);
  // These are the narrowest keys that its matrix cores take, and it scores them with 32 heads at a
  // time.
  const Indexer plain{
      .heads = std::min(indexer.heads, 33U), .picking = {100}, .keys = {.shape = {{32}}}};
  cases.push_back({"indexer, deep in a context", 0, [plain](Rig& rig) {
                     return picks(rig, plain, CacheType::kF16, kPoolsOfTwoRounds);
                   }});
  indexer.picking.budget = 20;
  indexer.keys.shape.record.period = 2;
  for (const CacheType type : {CacheType::kF16, CacheType::kF32}) {
    cases.push_back({type == CacheType::kF16 ? "indexer" : "indexer, F32 cache", 0, [=](Rig& rig) {
                       return picks(rig, indexer, type, 2 * kRecordsOfTwoStretches);
                     }});
  }
  return cases;
}

}  // namespace

std::vector<Case> cases_for(const Attention& body, const Rope& rope, Heads heads) {
  std::vector<Case> cases;
  if (body.window == 0 && !body.indexer) {
    cases = whole_context_cases(body, rope, heads);
  } else {
    cases = sparse_cases({.shape = body.shape,
                          .window = body.window,
                          .period = body.indexer ? 1U : 0U,
                          .picking = body.indexer ? body.indexer->picking : Picking{},
                          .has_sinks = body.has_sinks},
                         heads);
    if (heads == Heads::kFew) cases.push_back(rotation_case(body.shape.head_size, rope));
  }
  if (body.indexer) add_cases(cases, indexer_cases(*body.indexer, heads));
  if (heads == Heads::kFew && body.qk_norm == QkNorm::kAllHeads) {
    cases.push_back({"norm across heads", kRoundingError, norm_in_two_steps});
  }
  return cases;
}

std::vector<Case> cases_for(const EncoderAttention& body, const Rope& /*rope*/, Heads /*heads*/) {
  const auto attend = [shape = body.shape](Rig& rig) {
    const Batch batch = with_tokens(
        {{.segments = {{.length = 70}, {.slot = 1, .length = 1}, {.slot = 2, .length = 5}}}})[0];
    const Rows queries = rig.random_rows(batch.rows(), shape.query_width());
    const Rows keys = rig.random_rows(batch.rows(), shape.kv_width());
    const Rows values = rig.random_rows(batch.rows(), shape.kv_width());
    const Rows output = rig.random_rows(batch.rows(), shape.query_width());
    rig.backend->begin_step(batch);
    rig.backend->attend_both_ways(shape, queries, keys, values, output);
    return rig.read(output);
  };
  return {{"attention both ways", kMixerError, attend},
          {"norm about the mean", kMixerError,
           [width = body.shape.query_width()](Rig& rig) { return layer_norm(rig, width); }}};
}

std::vector<Case> cases_for(const LatentAttention& body, const Rope& /*rope*/, Heads heads) {
  std::vector<Case> cases = sparse_cases(
      {.shape = body.shape(), .period = 1, .picking = body.picking, .keys_are_values = true},
      heads);
  if (body.indexer) add_cases(cases, indexer_cases(*body.indexer, heads));
  return cases;
}

std::vector<Case> cases_for(const CompressedAttention& body, const Rope& rope, Heads heads) {
  std::vector<Case> cases =
      sparse_cases({.shape = body.shape(),
                    .window = body.window,
                    .period = body.past ? body.past->shape.record.period : 0,
                    .picking = body.indexer ? body.indexer->picking : Picking{},
                    .keys_are_values = true,
                    .has_sinks = true},
                   heads);
  if (body.indexer) add_cases(cases, indexer_cases(*body.indexer, heads));
  if (heads == Heads::kAll) return cases;
  cases.push_back(rotation_case(body.head_size, rope));
  if (body.past) add_cases(cases, pooler_cases(*body.past));
  return cases;
}

}  // namespace shoal::check
