// Ways of packing that several weight types share.
#pragma once

#include <cstdint>

namespace shoal {

// Field `index` of a run of fields of `kBits` bits, which begins at the first byte's lowest bit.
template <int kBits>
constexpr int packed_field(const uint8_t* bytes, int index) {
  return (bytes[index * kBits / 8] >> (index * kBits % 8)) & ((1 << kBits) - 1);
}

// Of 32 codes in 16 bytes: the low nibbles are codes 0 to 15, the high ones 16 to 31.
constexpr int split_nibble(const uint8_t* bytes, int index) {
  return (bytes[index % 16] >> (index / 16 * 4)) & 15;
}

// Of 256 codes in 64 bytes: each 32 bytes hold four runs of 32 codes, run r in bit pair r.
constexpr int split_pair(const uint8_t* bytes, int index) {
  return (bytes[index / 128 * 32 + index % 32] >> (index / 32 % 4 * 2)) & 3;
}

// Seven stored signs, and an eighth that makes the count of negative values even.
constexpr uint32_t with_parity(uint32_t seven) {
  uint32_t parity = seven ^ seven >> 4;
  parity ^= parity >> 2;
  parity ^= parity >> 1;
  return seven | (parity & 1) << 7;
}

// One word for 32 values: seven signs for each run of eight, and above them four bits of scale.
struct SignsAndScale {
  uint16_t halves[2];  // a block is not aligned for words

  constexpr uint32_t word() const { return halves[0] | uint32_t{halves[1]} << 16; }
  constexpr uint32_t signs(int run) const { return with_parity((word() >> (7 * run)) & 127); }
  constexpr int group_scale() const { return 2 * (halves[1] >> 12) + 1; }
};

// Value `index` of a block, given its entry of a grid and the signs of its run of eight.
template <typename Entry>
constexpr int grid_code(Entry entry, uint32_t signs, int index) {
  const auto magnitude = static_cast<int>((entry >> (index % sizeof(Entry) * 8)) & 255);
  return ((signs >> (index % 8)) & 1) != 0 ? -magnitude : magnitude;
}

// Value `index` of an IQ1 block, in eighths: its entry's -1, 0 or 1, moved up or down by an eighth.
constexpr int ternary_code(uint32_t entry, bool moved_down, int index) {
  const auto level = static_cast<int>((entry >> (index % 4 * 8 + index / 4 % 2 * 4)) & 3);
  return 8 * (level - 1) + (moved_down ? -1 : 1);
}

}  // namespace shoal
