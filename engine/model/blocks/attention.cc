#include "engine/model/blocks/attention.h"

#include "engine/base/error.h"

namespace shoal {
namespace {

// Some files keep the rows of the queries, the keys and the values in one tensor, in that order.
std::array<TensorSlice, 3> unfuse(const TensorSlice& fused, uint32_t queries, uint32_t keys) {
  return {fused.take_rows(0, queries), fused.take_rows(queries, keys),
          fused.take_rows(queries + keys, keys)};
}

IndexerLayout take_indexer(const Indexer& indexer, const TensorsUnder& layer, uint32_t width) {
  const uint32_t size = indexer.head_size();
  return {.keys = indexer.keys.take_tensors(layer, "indexer.k_proj", "indexer.k_norm", "", width),
          .queries = layer.take("indexer.q_proj.weight", width, indexer.heads * size),
          .query_norm = layer.take("indexer.q_norm.weight", size)};
}

Range kv_heads_of(const AttentionConfig& shape, Range heads) {
  if (heads.empty()) return {};
  const uint32_t group = shape.heads / shape.kv_heads;
  const Range kv_heads{heads.first / group, ceil_div(heads.end, group)};
  if (kv_heads.size() > 1 && kv_heads.size() * group != heads.size()) {
    fail("query heads ", heads.first, " to ", heads.end, " take unequal parts of their KV heads");
  }
  return kv_heads;
}

}  // namespace

uint32_t read_window(const Keys& keys) {
  const uint32_t window = keys.count("attention.sliding_window", kMaxCount);
  if (window == 1) fail(keys.name("attention.sliding_window"), " is 1, which sees no other token");
  return window;
}

std::array<TensorSlice, 3> take_projections(const TensorsUnder& layer, uint32_t width,
                                            uint32_t queries, uint32_t keys) {
  if (layer.has("attn_qkv.weight")) {
    return unfuse(layer.take("attn_qkv.weight", width, queries + 2 * keys), queries, keys);
  }
  return {layer.take("attn_q.weight", width, queries), layer.take("attn_k.weight", width, keys),
          layer.take("attn_v.weight", width, keys)};
}

std::array<TensorSlice, 3> take_biases(const TensorsUnder& layer, uint32_t queries, uint32_t keys) {
  if (!layer.has("attn_qkv.bias")) {
    return {layer.take_if_present("attn_q.bias", queries),
            layer.take_if_present("attn_k.bias", keys), layer.take_if_present("attn_v.bias", keys)};
  }
  return unfuse(layer.take_column("attn_qkv.bias", queries + 2 * keys), queries, keys);
}

Attention Attention::read(const Keys& keys, QkNorm qk_norm) {
  AttentionConfig shape{.heads = keys.count("attention.head_count", kMaxCount)};
  shape.kv_heads = keys.count("attention.head_count_kv", shape.heads, shape.heads);
  shape.head_size = keys.head_size("attention.key_length",
                                   keys.count("embedding_length", kMaxWidth) / shape.heads);
  if (shape.heads % shape.kv_heads != 0) {
    fail(shape.kv_heads, " KV heads do not divide ", shape.heads, " query heads");
  }
  if (keys.head_size("attention.value_length", shape.head_size) != shape.head_size) {
    fail("keys and values of different lengths are not supported");
  }
  return {shape, qk_norm};
}

BlockLayout Attention::take_tensors(const TensorsUnder& layer, uint32_t width) const {
  const uint32_t queries = shape.gated_query_width();
  const uint32_t keys = shape.kv_width();
  const auto [query, key, value] = take_projections(layer, width, queries, keys);
  const auto [query_bias, key_bias, value_bias] = take_biases(layer, queries, keys);
  BlockLayout layout;
  layout.matrices[kQuery] = query;
  layout.matrices[kKey] = key;
  layout.matrices[kValue] = value;
  layout.vectors[kQueryBias] = query_bias;
  layout.vectors[kKeyBias] = key_bias;
  layout.vectors[kValueBias] = value_bias;
  const bool absent = qk_norm == QkNorm::kEachHeadIfStored && !layer.has("attn_q_norm.weight");
  if (qk_norm != QkNorm::kNone && !absent) {
    const bool as_one = qk_norm == QkNorm::kAllHeads;
    layout.vectors[kQueryNorm] =
        layer.take("attn_q_norm.weight", as_one ? queries : shape.head_size);
    layout.vectors[kKeyNorm] = layer.take("attn_k_norm.weight", as_one ? keys : shape.head_size);
  }
  layout.matrices[kOutput] = layer.take("attn_output.weight", shape.query_width(), width);
  if (has_output_bias) layout.vectors[kOutputBias] = layer.take("attn_output.bias", width);
  if (has_sinks) layout.vectors[kSinks] = layer.take("attn_sinks.weight", shape.heads);
  if (indexer) layout.indexer = take_indexer(*indexer, layer, width);
  return layout;
}

std::vector<Axis> Attention::axes(const BlockLayout& layout) const {
  return {{.name = kHeadsAxis,
           .size = shape.heads,
           .grain = layout.matrices[kOutput].column_grain(shape.head_size),
           .group = shape.heads / shape.kv_heads}};
}

void Attention::narrow(const Cuts& cuts, BlockLayout& layout) {
  const Range heads = range_on(cuts, kHeadsAxis);
  const Range kv_heads = kv_heads_of(shape, heads);
  const Runs queries = runs_of(heads, shape.gated_query_width() / shape.heads);
  const Runs keys = runs_of(kv_heads, shape.head_size);
  keep_rows(layout.matrices[kQuery], queries);
  keep_rows(layout.matrices[kKey], keys);
  keep_rows(layout.matrices[kValue], keys);
  keep_values(layout.vectors[kQueryBias], queries);
  keep_values(layout.vectors[kKeyBias], keys);
  keep_values(layout.vectors[kValueBias], keys);
  keep_columns(layout.matrices[kOutput], runs_of(heads, shape.head_size));
  keep_values(layout.vectors[kSinks], runs_of(heads));
  // Partners' results are added up, so only one of them has the bias.
  if (!heads.contains(0)) layout.vectors[kOutputBias] = {};
  if (heads.empty()) layout.indexer = {};
  if (qk_norm == QkNorm::kAllHeads) {
    keep_values(layout.vectors[kQueryNorm], queries);
    keep_values(layout.vectors[kKeyNorm], keys);
  }
  heads_elsewhere = shape.heads - heads.size();
  shape.heads = heads.size();
  shape.kv_heads = kv_heads.size();
}

Needs Attention::needs() const {
  Needs needs{.work = {.inner_all_reduces = qk_norm == QkNorm::kAllHeads ? 1U : 0U},
              .room = {.temporaries = padded(temporaries()),
                       .product_inputs = shape.query_width(),
                       .listings = shape.heads}};
  if (shape.heads == 0) return needs;
  const double per_token_read = 2.0 * shape.query_width();  // its score, and its weighted value
  if (window != 0) {
    needs.slot.histories[kWindowKeys] = {window - 1, shape.kv_width()};
    needs.slot.histories[kWindowValues] = {window - 1, shape.kv_width()};
    needs.work.multiply_adds_in_reach = per_token_read;
    needs.work.reach = window;
    needs.work.window_floats = 2 * shape.kv_width();
  } else if (indexer) {
    needs.pages = {.head_size = shape.head_size,
                   .records = {{{shape.kv_width()}, {shape.kv_width()}}}};
    needs.work.multiply_adds_in_reach = per_token_read;
    needs.work.reach = indexer->picking.budget * indexer->picking.records;
    indexer->add_to(needs);
  } else {
    needs.pages = {shape.kv_width(), shape.kv_width(), shape.head_size};
    needs.work.multiply_adds_per_depth = per_token_read;
  }
  return needs;
}

}  // namespace shoal
