// Small numeric helpers and the token type.
#pragma once

#include <bit>
#include <compare>
#include <cstdint>

namespace shoal {

using Token = int32_t;

// The numbers from `first` up to `end`.
struct Range {
  uint32_t first = 0;
  uint32_t end = 0;

  constexpr uint32_t size() const { return end - first; }
  constexpr bool empty() const { return first == end; }
  constexpr bool contains(uint32_t number) const { return first <= number && number < end; }
  auto operator<=>(const Range&) const = default;
};

template <typename T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The bits of an IEEE 754 binary16 number.
using Half = uint16_t;

constexpr float half_to_float(Half half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t shifted = (half & 0x7fffU) << 13;
  if ((half & 0x7c00U) == 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | shifted);
  // Scaling fixes the exponent's bias, and normalises subnormal halves on the way.
  return std::bit_cast<float>(sign |
                              std::bit_cast<uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F));
}

// Rounds to nearest, ties to even.
constexpr Half float_to_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000U;
  const uint32_t magnitude = bits & 0x7fffffffU;
  uint32_t half = 0;
  if (magnitude > 0x7f800000U) {
    half = 0x7e00U;
  } else if (magnitude >= 0x47800000U) {
    half = 0x7c00U;
  } else if (magnitude < 0x38800000U) {
    // Subnormal: adding one half makes the FPU round at the last place of a half.
    half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
  } else {
    half = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  }
  return static_cast<Half>(sign | half);
}

constexpr float bfloat_to_float(uint16_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16);
}

}  // namespace shoal
