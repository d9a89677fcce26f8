// For any processor: whatever the compiler makes of four-lane vectors.
#include "engine/backend/cpu/kernels/table.h"

namespace shoal::cpu {
namespace {

struct Portable : Vectors<4> {
  static constexpr RegisterBlock kPrefill{1, 2};
  static constexpr uint32_t kMostPackedTokens = 0;
  static constexpr int kFloatRows = 2;

  static Ints in_order(Ints sums) { return sums; }
  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
  static Floats load_halves(const void* from) {
    Shorts halves;
    std::memcpy(&halves, from, sizeof(halves));
    return Floats{half_to_float(halves[0]), half_to_float(halves[1]), half_to_float(halves[2]),
                  half_to_float(halves[3])};
  }
  static void store_halves(Half* to, Floats values) {
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = float_to_half(values[lane]);
  }
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  static Ints round(Floats values) {
    return reinterpret_cast<Ints>(reinterpret_cast<Words>(values + 0x1.8p23F) - 0x4b400000);
  }
  static void narrow(void* to, Ints values) {
    for (int lane = 0; lane < kLanes; ++lane)
      static_cast<int8_t*>(to)[lane] = static_cast<int8_t>(values[lane]);
  }
  static Ints dot_pairs(Ints sums, Ints a, Ints b) {
    return sums + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
  }
  [[gnu::noinline]] static Words lookup(const uint8_t (&table)[16], Words nibbles) {
    auto bytes = reinterpret_cast<Bytes>(nibbles);
    for (int i = 0; i < 4 * kLanes; ++i) bytes[i] = static_cast<int8_t>(table[bytes[i]]);
    return reinterpret_cast<Words>(bytes);
  }

  struct ByteDot : WideDot<Ints> {
    // A product of two bytes fits in int16, which every vector unit can multiply.
    static Ints add(Ints dots, Ints codes, Ints activations) {
      using Pairs = VectorOf<int16_t, 2 * kLanes>::Type;
      const auto left = reinterpret_cast<Pairs>(codes);
      const auto right = reinterpret_cast<Pairs>(activations);
      const auto even = reinterpret_cast<Ints>((left & 0xff) * (right << 8 >> 8));
      const auto odd = reinterpret_cast<Ints>((left >> 8 & 0xff) * (right >> 8));
      return dots + (even << 16 >> 16) + (even >> 16) + (odd << 16 >> 16) + (odd >> 16);
    }
  };
  template <int kBits, int kZero>
  using Dot = ByteDot;
};

}  // namespace

Kernels portable_kernels() { return KernelTable<Portable>::make(); }

}  // namespace shoal::cpu
