#include "engine/quant/encode/codebook_blocks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <iterator>

#include "engine/quant/encode/codebook_search.h"

namespace shoal::encoding {
namespace {

constexpr size_t kBlock = 256;
// A group's scale is an odd multiple of its block's unit, stored as half of that.
constexpr int kMostStoredScale = 15;
constexpr float multiple_of(int stored) { return static_cast<float>(2 * stored + 1); }

template <const auto& kGrid>
constexpr auto kMagnitudes = [] {
  constexpr size_t kEntries = std::size(kGrid);
  std::array<float, sizeof(kGrid)> magnitudes{};
  for (size_t i = 0; i < magnitudes.size(); ++i) {
    magnitudes[i] = static_cast<float>((kGrid[i % kEntries] >> (i / kEntries * 8)) & 255);
  }
  return magnitudes;
}();

template <const auto& kGrid>
constexpr Codebook kCodebook = [] {
  Codebook codebook{sizeof(kGrid[0]), std::size(kGrid), kMagnitudes<kGrid>.data()};
  for (const float magnitude : kMagnitudes<kGrid>) {
    codebook.largest = std::max(codebook.largest, magnitude);
    codebook.mean_square += magnitude * magnitude / sizeof(kGrid);
  }
  return codebook;
}();

enum class Signs : uint8_t { kAll, kSevenOfEight };

struct Format {
  const Codebook& codebook;
  size_t group_size;
  Signs signs;
  float scale_per_unit;  // what the block's 16-bit scale is divided by
};

// What a search has found, before it is packed.
struct Coded {
  Half scale = 0;
  std::array<int, 16> group_scales{};  // as they are stored
  std::array<uint16_t, 64> entries{};
  std::array<uint8_t, 32> signs{};
};

// Where the eighth sign follows from the others, one weight in eight may have to take the wrong
// one. That costs in proportion to its importance times its size.
std::array<float, kBlock> take_signs(Group weights, Signs kept, Coded& coded) {
  std::array<float, kBlock> magnitudes;
  for (size_t first = 0; first < kBlock; first += 8) {
    uint8_t& signs = coded.signs[first / 8];
    const auto cost = [&](size_t i) { return weights.importance[i] * magnitudes[i]; };
    size_t cheapest = first;
    for (size_t i = first; i < first + 8; ++i) {
      magnitudes[i] = std::abs(weights.values[i]);
      put_bits(signs, weights.values[i] < 0, static_cast<int>(i - first));
      if (cost(i) < cost(cheapest)) cheapest = i;
    }
    if (kept == Signs::kAll || std::popcount(signs) % 2 == 0) continue;
    signs ^= 1U << (cheapest - first);
    magnitudes[cheapest] = -magnitudes[cheapest];
  }
  return magnitudes;
}

// Between the scale that matches the group's size and the one that reaches its largest weight.
float likely_scale(const Codebook& codebook, Group group) {
  float squares = 0;
  for (const float value : group.values) squares += value * value;
  const float by_size =
      std::sqrt(squares / static_cast<float>(group.size()) / codebook.mean_square);
  return (by_size + std::abs(group.extreme()) / codebook.largest) / 2;
}

struct Found {
  int place = 0;
  CodebookSearch::Choice choice;
};

// The error is a bowl with a rough floor. So this walks both ways from `start`, until a few places
// in a row bring nothing better.
Found walk(const CodebookSearch& search, int start, int last, const auto& scale_at) {
  constexpr int kPatience = 2;
  Found best{start, search.best_at(scale_at(start))};
  for (const int way : {1, -1}) {
    for (int place = start + way, misses = 0; 0 <= place && place <= last && misses < kPatience;
         place += way) {
      const CodebookSearch::Choice choice = search.best_at(scale_at(place));
      const bool is_better = choice.error < best.choice.error;
      if (is_better) best = {place, choice};
      misses = is_better ? 0 : misses + 1;
    }
  }
  return best;
}

// With no steps to keep to.
float best_scale(const Codebook& codebook, Group group) {
  constexpr int kMiddle = 16;
  const float likely = likely_scale(codebook, group);
  const auto scale_at = [&](int place) { return likely * static_cast<float>(place) / kMiddle; };
  return scale_at(walk(CodebookSearch(codebook, group), kMiddle, 2 * kMiddle, scale_at).place);
}

// Once the entries are known. The unit with the least error makes all weights a little too small,
// and that compounds from layer to layer where other errors cancel. So this goes halfway from there
// to the unit that keeps their size.
float refit_unit(const Format& format, Group magnitudes, const Coded& coded) {
  const Codebook& codebook = format.codebook;
  double products = 0;
  double norms = 0;
  double squares = 0;
  for (size_t first = 0; first < kBlock; first += codebook.run) {
    const float multiple = multiple_of(coded.group_scales[first / format.group_size]);
    const size_t entry = coded.entries[first / codebook.run];
    for (size_t i = first; i < first + codebook.run; ++i) {
      const double code = multiple * codebook.magnitude(entry, i - first);
      const double value = magnitudes.values[i];
      products += magnitudes.importance[i] * value * code;
      norms += magnitudes.importance[i] * code * code;
      squares += magnitudes.importance[i] * value * value;
    }
  }
  if (products <= 0) return 0;
  return static_cast<float>((products / norms + squares / products) / 2);
}

Coded code_block(const Format& format, Group weights) {
  Coded coded;
  const std::array<float, kBlock> sizes = take_signs(weights, format.signs, coded);
  const Group magnitudes{sizes, weights.importance};
  const Codebook& codebook = format.codebook;
  const size_t groups = kBlock / format.group_size;
  const auto group = [&](size_t index) { return magnitudes.part(index, format.group_size); };

  std::array<float, 16> likely{};
  for (size_t index = 0; index < groups; ++index)
    likely[index] = likely_scale(codebook, group(index));
  const size_t largest = std::ranges::max_element(likely) - likely.begin();
  const float widest = std::max(likely[largest], best_scale(codebook, group(largest)));
  if (!std::isnormal(widest)) return coded;
  // The groups' multiples are chosen for a unit that can be stored, which matters for tiny weights.
  const float wanted = widest / multiple_of(kMostStoredScale) * format.scale_per_unit;
  const float unit = half_to_float(half_at_least(wanted)) / format.scale_per_unit;

  const size_t runs = format.group_size / codebook.run;
  for (size_t index = 0; index < groups; ++index) {
    const int start = std::min(static_cast<int>(likely[index] / unit / 2), kMostStoredScale);
    const Found found = walk(CodebookSearch(codebook, group(index)), start, kMostStoredScale,
                             [&](int stored) { return unit * multiple_of(stored); });
    coded.group_scales[index] = found.place;
    std::copy_n(found.choice.entries.begin(), runs, &coded.entries[index * runs]);
  }
  coded.scale = float_to_half(refit_unit(format, magnitudes, coded) * format.scale_per_unit);
  return coded;
}

SignsAndScale signs_and_scale(const Coded& coded, int group) {
  auto word = static_cast<uint32_t>(coded.group_scales[group]) << 28;
  for (int run = 0; run < 4; ++run) word |= (coded.signs[4 * group + run] & 127U) << (7 * run);
  return {{static_cast<uint16_t>(word), static_cast<uint16_t>(word >> 16)}};
}

template <size_t kBytes>
void put_scales(uint8_t (&nibbles)[kBytes], const Coded& coded) {
  for (size_t group = 0; group < 2 * kBytes; ++group) {
    put_packed_field<4>(nibbles, static_cast<int>(group), coded.group_scales[group]);
  }
}

// For a block that keeps every sign, and apart from each entry's low byte its `kHighBits` others.
template <int kHighBits, typename Block>
void pack_with_signs(const Coded& coded, Block& block, uint8_t* high_bits) {
  block.scale = coded.scale;
  put_scales(block.scale_nibbles, coded);
  std::ranges::copy(coded.signs, block.signs);
  for (int run = 0; run < std::ssize(block.entries); ++run) {
    block.entries[run] = static_cast<uint8_t>(coded.entries[run]);
    put_packed_field<kHighBits>(high_bits, run, coded.entries[run] >> 8);
  }
}

}  // namespace

void fit(BlockIQ3_S& block, Group weights) {
  const Coded coded = code_block({kCodebook<kIq3SGrid>, 32, Signs::kAll, 1}, weights);
  pack_with_signs<1>(coded, block, block.entry_high_bits);
}

void fit(BlockIQ3_XXS& block, Group weights) {
  const Coded coded = code_block({kCodebook<kIq3XxsGrid>, 32, Signs::kSevenOfEight, 4}, weights);
  block.scale = coded.scale;
  std::ranges::copy(coded.entries, block.entries);
  for (int group = 0; group < 8; ++group) block.groups[group] = signs_and_scale(coded, group);
}

void fit(BlockIQ2_S& block, Group weights) {
  const Coded coded = code_block({kCodebook<kIq2SGrid>, 16, Signs::kAll, 8}, weights);
  pack_with_signs<2>(coded, block, block.entry_high_pairs);
}

void fit(BlockIQ2_XS& block, Group weights) {
  const Coded coded = code_block({kCodebook<kIq2XsGrid>, 16, Signs::kSevenOfEight, 8}, weights);
  block.scale = coded.scale;
  put_scales(block.scale_nibbles, coded);
  for (int run = 0; run < 32; ++run) {
    block.runs[run] = static_cast<uint16_t>(coded.entries[run] | (coded.signs[run] & 127) << 9);
  }
}

void fit(BlockIQ2_XXS& block, Group weights) {
  const Coded coded = code_block({kCodebook<kIq2XxsGrid>, 32, Signs::kSevenOfEight, 8}, weights);
  block.scale = coded.scale;
  for (int group = 0; group < 8; ++group) {
    std::copy_n(&coded.entries[size_t{4} * group], 4, block.groups[group].entries);
    block.groups[group].rest = signs_and_scale(coded, group);
  }
}

}  // namespace shoal::encoding
