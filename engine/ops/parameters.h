// The shapes and the arithmetic that a model gives to a back end's operations.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

namespace shoal {

// A back end may pad a matrix to a multiple of this many rows.
inline constexpr uint32_t kTileRows = 16;
inline constexpr uint32_t kMaxConvTaps = 16;
inline constexpr uint32_t kMaxHeadSize = 512;
// Heads are whole vectors on every instruction set.
inline constexpr uint32_t kHeadSizeMultiple = 16;

struct AttentionConfig {
  uint32_t heads = 0;
  uint32_t kv_heads = 0;
  uint32_t head_size = 0;
  bool gated = false;          // each query head is followed by a gate on its output
  std::optional<float> scale;  // of the scores; without one, they are divided by √head_size

  uint32_t query_width() const { return heads * head_size; }
  uint32_t gated_query_width() const { return query_width() * (gated ? 2 : 1); }
  uint32_t kv_width() const { return kv_heads * head_size; }
  // Must be positive.
  float score_scale() const { return scale.value_or(1 / std::sqrt(static_cast<float>(head_size))); }
  bool operator==(const AttentionConfig&) const = default;
};

struct DeltaNetConfig {
  uint32_t key_heads = 0;
  uint32_t value_heads = 0;
  uint32_t head_size = 0;
  uint32_t conv_taps = 0;
  // Value head v reads key head v % key_heads or, if they are grouped, v / values_per_key().
  bool grouped = false;

  uint32_t values_per_key() const { return value_heads / key_heads; }
  // How many neighbouring value heads read one key head.
  uint32_t key_run() const { return grouped ? values_per_key() : 1; }
  uint32_t value_width() const { return value_heads * head_size; }
  uint32_t conv_width() const { return (2 * key_heads + value_heads) * head_size; }
  // Floats that a sequence keeps for a layer.
  uint64_t state_size() const { return uint64_t{value_width()} * head_size; }
  // Floats that an undoable token leaves in a layer's log: its keys, its values, and four factors
  // for each value head.
  uint32_t log_width() const { return (key_heads + value_heads) * head_size + 4 * value_heads; }
  bool operator==(const DeltaNetConfig&) const = default;
};

template <typename Matrix>
struct FeedForwardOf {
  Matrix gate, up, down;
};

// How a router's logits become its experts' scores.
enum class RouterScore : uint8_t { kSoftmax, kSigmoid };

// A row takes the `used` experts whose scores, plus a bias if there is one, are highest. Their
// weights are their scores without the bias, divided by the sum of those, times `scale`.
struct Routing {
  // Joins the sum, so that scores which all underflow give weights of zero rather than NaN.
  static constexpr float kSumEpsilon = 1e-20F;

  uint32_t used = 0;
  RouterScore score = RouterScore::kSoftmax;
  float scale = 1;

  bool operator==(const Routing&) const = default;
};

// One of the experts that the router picked for a row.
struct ExpertChoice {
  uint32_t expert = 0;
  float weight = 0;
};

}  // namespace shoal
