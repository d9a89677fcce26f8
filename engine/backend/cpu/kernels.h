// The single-threaded inner loops of the CPU back end, as a table for each instruction set.
//
// Each table is compiled with its own processor flags, so its file must emit no function that
// another file emits too: the linker could keep the copy that this processor cannot run. Kernels
// are therefore templates on a type that is local to that file.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/ops/capacity.h"
#include "engine/ops/parameters.h"
#include "engine/quant/weight_type.h"

namespace shoal::cpu {

// Few enough that their activations stay in the second-level cache.
inline constexpr uint32_t kMaxProductTokens = 96;

// A core reads memory faster in several places at once than in one.
inline constexpr uint32_t kStreams = 4;
inline constexpr uint32_t kProductRows = kStreams * kTileRows;
inline constexpr uint32_t kLineFloats = 16;  // in a line of the cache

// Up to kProductRows rows of a matrix.
struct Band {
  const std::byte* tiles[kStreams];  // those past the last row repeat the first
  uint32_t first_row;
  uint32_t rows;
  uint32_t columns;
};

// A band times some tokens.
struct Product {
  const Band& band;
  const Band& next;  // the one that this thread will probably want next, to be prefetched
  uint32_t tokens;
  const std::byte* const* inputs;  // for each token: floats, or what `quantize` made of them
  float* const* outputs;           // for each token
  bool accumulate;
};

struct MatrixKernels {
  // Zero where the product takes floats as they are.
  uint32_t quantized_block_bytes;
  uint32_t block_values;
  void (*quantize)(const float* values, uint32_t count, std::byte* blocks);
  void (*multiply)(const Product& product);
};

// Attention goes through the context in stretches of this many tokens and merges their results in
// order, whether one thread does them all or many share them.
inline constexpr uint32_t kStretchTokens = 256;
inline constexpr uint32_t kMaxQueryRows = 32;

// Attention over some of the context, before the division by `total`.
struct PartialAttention {
  alignas(64) float sums[kMaxHeadSize];
  float largest;  // of the scores, which `sums` and `total` are relative to
  float total;
};

// One KV head's part of a cache. FloatPage and QuantizedPage say how a page is laid out.
struct CachedHead {
  std::byte* first_page;
  size_t page_stride;
  CacheType type;
};

// A block of numbers as int16: pair `i` holds number `i`, and above it number `i + 16`.
struct alignas(64) RoundedBlock {
  uint32_t pairs[kCacheBlockValues / 2];
};

// Queries that share a KV head and a sequence.
struct QueryBlock {
  CachedHead keys, values;
  const uint32_t* pages;
  uint32_t head_size;
  float scale;  // of the scores
  uint32_t rows;
  const float* queries[kMaxQueryRows];
  uint32_t visible[kMaxQueryRows];  // how many tokens each may see; ascending
  // For quantized keys only: the queries by block and then by row, and what one means in each row.
  RoundedBlock* rounded_queries;
  float* query_units;
};

// Padded, or one page's scores of all rows would compete for a few sets of the cache.
inline constexpr size_t kScoreStride = kStretchTokens + 16;

// Sparse attention gives each of a token's heads a lane of its own, since they read the same rows
// while neighbouring tokens do not. No sum crosses lanes, so heads may be grouped in any way.
inline constexpr uint32_t kMostHeadLanes = 64;
inline constexpr uint32_t kListedRows = 64;

// A row of `lanes` floats for each of a head's values.
struct HeadLanes {
  const float* values;
  uint32_t lanes;  // a multiple of kHeadSizeMultiple
  uint32_t size;
};

// One KV head's part of some scattered rows.
struct RowList {
  const std::byte* rows[kListedRows];
  uint32_t count;
  CacheType type;
};

// As PartialAttention, with a row of the heads' lanes for each sum.
struct PartialLanes {
  alignas(64) float largest[kMostHeadLanes];
  alignas(64) float total[kMostHeadLanes];
  alignas(64) float sums[kMaxHeadSize * kMostHeadLanes];
};

// The rows of one pool's tokens.
struct PoolRows {
  const float* const* values;
  const float* const* gates;  // null for a mean
  const float* const* biases;
  uint32_t tokens;
  uint32_t width;
};

// A range of channels through one segment. Pointers are to the first of those channels.
struct ConvolvedChannels {
  const float* earlier[kMaxConvTaps];  // the `taps - 1` rows before the input
  const float* input;
  const float* kernel;
  float* output;
  size_t input_stride, kernel_stride, output_stride;
  uint32_t channels;
  uint32_t tokens;
  uint32_t taps;
};

inline constexpr uint32_t kMaxDeltaTokens = 16;

// What one token brings to one value head.
struct DeltaToken {
  const float *query, *key, *value, *gate;
  float* output;
  float decay, beta;
  const float* decays;  // by channel, if the head has those; `decay` is then one
};

// One value head through some tokens.
struct DeltaHead {
  float* state;
  uint32_t size;
  uint32_t count;
  // How many floats on the next call's tokens lie, to prefetch them. Zero if there are none.
  size_t next_inputs, next_outputs;
  DeltaToken tokens[kMaxDeltaTokens];
};

struct Kernels {
  MatrixKernels (*matrix)(WeightType type);

  float (*dot)(const float* a, const float* b, uint32_t count);
  // `weights` may be null.
  void (*norm)(const float* input, const float* weights, uint32_t count, float epsilon,
               float* output);
  void (*layer_norm)(float* values, const float* weights, const float* biases, uint32_t count,
                     float epsilon);
  // output = factor * the hidden value
  void (*activate)(const Activation& activation, const float* gates, const float* ups,
                   uint32_t count, float factor, float* output);
  void (*silu)(float* values, uint32_t count, float factor);
  void (*gelu)(float* values, uint32_t count);
  // sums += factor * terms
  void (*add_scaled)(const float* terms, float factor, uint32_t count, float* sums);

  // These take `count` streams that lie side by side, each `width` wide.
  // output = the sum of the streams * logistic(gates) / count; it may be the one stream
  void (*gated_mean)(const float* streams, const float* gates, uint32_t count, uint32_t width,
                     float* output);
  void (*weighted_sum)(const float* streams, const float* weights, uint32_t count, uint32_t width,
                       float* output);
  // As `Backend::write_streams`. `matrix` may be null.
  void (*write_streams)(const float* update, const float* weights, const float* matrix,
                        uint32_t count, uint32_t width, float* streams);

  // Orthonormal, and in place. `count` is a power of two, from 16.
  void (*hadamard)(float* values, uint32_t count);
  // Fills the block's `rounded_queries` and `query_units`.
  void (*round_queries)(const QueryBlock& block);
  void (*cache_token)(const QueryBlock& head, uint32_t position, const float* key,
                      const float* value);
  void (*attend_stretch)(const QueryBlock& block, uint32_t stretch, PartialAttention* rows);
  void (*merge_attention)(const PartialAttention& next, uint32_t head_size,
                          PartialAttention& merged);
  // `gates` may be null. `sink` is a weight that has no value.
  void (*finish_attention)(const PartialAttention& merged, const float* gates, float sink,
                           uint32_t head_size, float* output);

  // Turns `count` heads of `size` values into the values of HeadLanes, times `factor`. The lanes
  // past them are zero.
  void (*heads_to_lanes)(const float* const* heads, uint32_t count, uint32_t size, float factor,
                         float* lanes);
  // The other way, with a factor for each head. They come to lie side by side.
  void (*lanes_to_heads)(const HeadLanes& lanes, const float* factors, uint32_t count,
                         float* heads);
  // These two fetch `next` meanwhile. The first writes a row of the lanes for each key, of
  // weight * max(product, 0).
  void (*score_rows)(const HeadLanes& queries, const float* weights, const RowList& keys,
                     const RowList& next, float* scores);
  // The queries have been scaled. If `is_first`, the partial starts from nothing.
  void (*attend_to_rows)(const HeadLanes& queries, const RowList& keys, const RowList& values,
                         const RowList& next, bool is_first, PartialLanes& partial);
  void (*merge_lanes)(const HeadLanes& shape, const PartialLanes& next, PartialLanes& merged);
  void (*pool)(const PoolRows& rows, float* output);

  void (*convolve)(const ConvolvedChannels& channels);
  // exp(bound * logistic(-rate * (alpha + bias))) of each channel
  void (*bounded_decays)(const float* alphas, const float* biases, float rate, float bound,
                         uint32_t count, float* decays);
  void (*delta_rule)(const DeltaHead& head);

  // For measuring the machine. The second returns how many multiply-adds it did.
  void (*read_memory)(const std::byte* bytes, size_t count);
  uint64_t (*multiply_in_registers)(uint32_t rounds);
};

Kernels portable_kernels();
Kernels avx2_kernels();
Kernels avx512_kernels();
Kernels neon_kernels();

}  // namespace shoal::cpu
