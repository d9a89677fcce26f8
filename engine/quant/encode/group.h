// What the encoders share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/base/numbers.h"

namespace shoal::encoding {

// Neighbouring weights. An encoder seeks codes with the least sum of their squared errors, each
// times its importance, which is positive.
struct Group {
  std::span<const float> values;
  std::span<const float> importance;

  size_t size() const { return values.size(); }
  // The `index`th run of `count`.
  Group part(size_t index, size_t count) const {
    return {values.subspan(index * count, count), importance.subspan(index * count, count)};
  }
  // The value that is furthest from zero.
  float extreme() const {
    const auto [low, high] = std::ranges::minmax(values);
    return high > -low ? high : low;
  }
};

// Rounding a block's scale up keeps its largest group in range, and a tiny one above zero.
inline Half half_at_least(float magnitude) {
  const Half nearest = float_to_half(magnitude);
  return half_to_float(nearest) < magnitude ? static_cast<Half>(nearest + 1) : nearest;
}

// These write into blocks that began as zeros. Each is the inverse of its namesake in fields.h.
inline void put_bits(uint8_t& byte, int bits, int shift) {
  byte |= static_cast<uint8_t>(bits << shift);
}

template <int kBits>
void put_packed_field(uint8_t* bytes, int index, int field) {
  put_bits(bytes[index * kBits / 8], field, index * kBits % 8);
}

inline void put_split_nibble(uint8_t* bytes, int index, int nibble) {
  put_bits(bytes[index % 16], nibble, index / 16 * 4);
}

inline void put_split_pair(uint8_t* bytes, int index, int pair) {
  put_bits(bytes[index / 128 * 32 + index % 32], pair, index / 32 % 4 * 2);
}

}  // namespace shoal::encoding
