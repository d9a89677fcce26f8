#include "engine/quant/encode/level_blocks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/quant/encode/grid_search.h"

namespace shoal::encoding {
namespace {

// How far a search strays from the grid that just spans a group, in steps.
constexpr float kMostClipped = 1.5F;  // the weights at an end may lie this far outside it
constexpr float kMostSpare = 1;       // or this far inside it, where the origin is free
constexpr float kMostShift = 0.6F;    // of its middle, where the origin is free
constexpr float kMostWidened = 0.2F;  // as a part of the step, where the origin is not

constexpr Levels kIq4 = {kIq4Levels[0], kIq4Levels[15], /*is_even=*/false};

constexpr Levels about_zero(int bits) {
  const auto half = static_cast<float>(1 << (bits - 1));
  return {-half, half - 1};
}

constexpr Levels from_zero(int bits) { return {0, static_cast<float>((1 << bits) - 1)}; }

// The level that a group's extreme weight is brought to, at least and at most.
struct Reach {
  float least, most;
};

// Levels about zero go further on one side, and a scale's sign says which weights get that side.
std::array<Reach, 2> reaches_of(Levels levels) {
  const float last_step = levels.is_even ? 1 : kIq4Levels[1] - kIq4Levels[0];
  const auto reach = [&](float end) {
    return Reach{end / (1 + kMostWidened), end + std::copysign(kMostClipped * last_step, end)};
  };
  return {reach(levels.lowest), reach(levels.highest)};
}

// Calls `visit` with each n up to `most` for which n * unit is in [low, high], and its neighbours.
void each_multiple(float unit, float low, float high, int most, const auto& visit) {
  const auto count = [&](float amount) {
    return unit == 0 ? 0 : std::clamp(amount / unit, 0.0F, static_cast<float>(most));
  };
  const int last = std::min(static_cast<int>(count(high)) + 1, most);
  for (auto n = static_cast<int>(count(low)); n <= last; ++n) visit(n);
}

// Calls `visit` with `count` places that are evenly spread from `first` to `last`.
void each_between(float first, float last, int count, const auto& visit) {
  for (int i = 0; i < count; ++i) {
    visit(first + (last - first) * static_cast<float>(i) / static_cast<float>(count - 1));
  }
}

// The range of a group's weights, with each drawn towards zero as far as its importance falls short
// of the greatest. A grid that spans only this may be the best, since it clips only where an error
// counts little.
auto vital_range(Group group) {
  constexpr float kLeastPart = 0.3F;
  const float greatest = std::ranges::max(group.importance);
  std::array<float, 32> drawn{};
  for (size_t i = 0; i < group.size(); ++i) {
    drawn[i] = group.values[i] * std::max(std::sqrt(group.importance[i] / greatest), kLeastPart);
  }
  return std::ranges::minmax(std::span(drawn).first(group.size()));
}

// What a search has found, before it is packed.
struct Rounded {
  Half scale = 0;
  Half min_scale = 0;
  std::array<Grid, 16> groups;
  std::array<uint8_t, 256> codes;

  std::span<uint8_t> codes_of(size_t group, size_t size) {
    return std::span(codes).subspan(group * size, size);
  }
};

// One group, whose step is any 16-bit number.
Rounded round_about_zero(Group weights, Levels levels) {
  constexpr int kTriesOfEachSign = 24;
  GridSearch search(weights, levels);
  const float extreme = weights.extreme();
  for (const Reach reach : reaches_of(levels)) {
    each_between(reach.least, reach.most, kTriesOfEachSign, [&](float level) {
      const Half scale = float_to_half(extreme / level);
      search.consider({.step = half_to_float(scale), .scale = scale});
    });
  }
  Rounded rounded;
  rounded.scale = static_cast<Half>(search.finish(rounded.codes).scale);
  return rounded;
}

// The same with a 16-bit origin.
Rounded round_with_offset(Group weights, Levels levels) {
  constexpr int kTriesOfEach = 11;
  const float top = levels.highest;
  GridSearch search(weights, levels);
  const auto range = std::ranges::minmax(weights.values);
  each_between(top - kMostSpare, top + kMostClipped, kTriesOfEach, [&](float steps) {
    const Half scale = float_to_half((range.max - range.min) / steps);
    const float step = half_to_float(scale);
    const float centred = (range.min + range.max - top * step) / 2;
    const float reach = kMostShift * step;
    each_between(centred - reach, centred + reach, kTriesOfEach, [&](float origin) {
      const Half offset = float_to_half(origin);
      search.consider({step, half_to_float(offset), scale, offset});
    });
  });
  Rounded rounded;
  const Grid best = search.finish(rounded.codes);
  rounded.scale = static_cast<Half>(best.scale);
  rounded.min_scale = static_cast<Half>(best.min);
  return rounded;
}

// Groups whose steps are multiples of one unit, of either sign.
Rounded round_groups_about_zero(Group weights, size_t size, Levels levels, int most_units) {
  Rounded rounded;
  // The largest group, too, gets some wider grids to choose from.
  const float widest_step = std::abs(weights.extreme() / levels.lowest) * (1 + kMostWidened / 4);
  rounded.scale = half_at_least(widest_step / static_cast<float>(most_units));
  const float unit = half_to_float(rounded.scale);
  for (size_t index = 0; index < weights.size() / size; ++index) {
    const Group group = weights.part(index, size);
    const float extreme = group.extreme();
    const auto [low, high] = vital_range(group);
    const float vital = std::max(-low, high);
    GridSearch search(group, levels);
    for (const Reach reach : reaches_of(levels)) {
      const int sign = extreme * reach.most < 0 ? -1 : 1;
      each_multiple(unit, vital / std::abs(reach.most), std::abs(extreme / reach.least), most_units,
                    [&](int units) {
                      search.consider(
                          {.step = unit * static_cast<float>(sign * units), .scale = sign * units});
                    });
    }
    rounded.groups[index] = search.finish(rounded.codes_of(index, size));
  }
  return rounded;
}

// The widest and the lowest group fix the units of steps and origins, and each group then takes
// the best pair of multiples.
Rounded round_groups_with_offsets(Group weights, size_t size, Levels levels, int most_units) {
  const float top = levels.highest;
  const size_t groups = weights.size() / size;
  std::array<float, 16> lows{}, highs{};
  float widest = 0;
  for (size_t index = 0; index < groups; ++index) {
    const auto [low, high] = std::ranges::minmax(weights.part(index, size).values);
    lows[index] = std::min(low, 0.0F);  // no origin is above zero
    highs[index] = high;
    widest = std::max(widest, high - lows[index]);
  }
  Rounded rounded;
  const auto units = static_cast<float>(most_units);
  rounded.scale = half_at_least(widest / top / units);
  rounded.min_scale = half_at_least(std::abs(std::ranges::min(lows)) / units);
  const float step_unit = half_to_float(rounded.scale);
  const float depth_unit = half_to_float(rounded.min_scale);

  for (size_t index = 0; index < groups; ++index) {
    const Group group = weights.part(index, size);
    GridSearch search(group, levels);
    const auto try_to_span = [&](float low, float high) {
      const float width = high - low;
      const auto try_scale = [&](int scale) {
        const float step = step_unit * static_cast<float>(scale);
        const float centred = (top * step - low - high) / 2;
        // A grid that is too short for its group may cover either end.
        const float reach = std::max(kMostShift * step, (width - top * step) * 0.5F + step * 0.2F);
        each_multiple(depth_unit, centred - reach, centred + reach, most_units, [&](int min) {
          search.consider({step, -depth_unit * static_cast<float>(min), scale, min});
        });
      };
      each_multiple(step_unit, width / (top + kMostClipped), width / (top - kMostSpare), most_units,
                    try_scale);
    };
    try_to_span(lows[index], highs[index]);
    const auto [low, high] = vital_range(group);
    // Only if that search has not reached such short grids already.
    if ((high - std::min(low, 0.0F)) * (top + kMostClipped) <
        (highs[index] - lows[index]) * (top - kMostSpare)) {
      try_to_span(std::min(low, 0.0F), high);
    }
    rounded.groups[index] = search.finish(rounded.codes_of(index, size));
  }
  return rounded;
}

template <typename Block>
constexpr int kBits = requires(Block block) { block.high_bits; } ? 5 : 4;

// Of a block of 32.
template <typename Block>
void pack_small(Block& block, const Rounded& rounded) {
  block.scale = rounded.scale;
  if constexpr (requires { block.offset; }) block.offset = rounded.min_scale;
  for (int i = 0; i < 32; ++i) {
    put_split_nibble(block.nibbles, i, rounded.codes[i] & 15);
    if constexpr (kBits<Block> == 5) put_packed_field<1>(block.high_bits, i, rounded.codes[i] >> 4);
  }
}

void put_group(GroupScales& head, int group, const Grid& grid) {
  if (group < 4) {
    put_bits(head.packed[group], grid.scale, 0);
    put_bits(head.packed[group + 4], grid.min, 0);
  } else {
    put_bits(head.packed[group + 4], (grid.scale & 15) | (grid.min & 15) << 4, 0);
    put_bits(head.packed[group - 4], grid.scale >> 4, 6);
    put_bits(head.packed[group], grid.min >> 4, 6);
  }
}

template <typename Block>
void fit_with_group_scales(Block& block, Group weights) {
  const Rounded rounded = round_groups_with_offsets(weights, 32, from_zero(kBits<Block>), 63);
  block.scales.scale = rounded.scale;
  block.scales.min_scale = rounded.min_scale;
  for (int group = 0; group < 8; ++group) {
    put_group(block.scales, group, rounded.groups[group]);
    for (int i = 0; i < 32; ++i) {
      const int code = rounded.codes[32 * group + i];
      put_bits(block.nibbles[group / 2 * 32 + i], code & 15, group % 2 * 4);
      if constexpr (kBits<Block> == 5) put_bits(block.high_bits[i], code >> 4, group);
    }
  }
}

}  // namespace

void fit(BlockQ4_0& block, Group weights) {
  pack_small(block, round_about_zero(weights, about_zero(4)));
}

void fit(BlockQ5_0& block, Group weights) {
  pack_small(block, round_about_zero(weights, about_zero(5)));
}

void fit(BlockIQ4_NL& block, Group weights) { pack_small(block, round_about_zero(weights, kIq4)); }

void fit(BlockQ4_1& block, Group weights) {
  pack_small(block, round_with_offset(weights, from_zero(4)));
}

void fit(BlockQ5_1& block, Group weights) {
  pack_small(block, round_with_offset(weights, from_zero(5)));
}

void fit(BlockQ3_K& block, Group weights) {
  const Rounded rounded = round_groups_about_zero(weights, 16, about_zero(3), 31);
  block.scale = rounded.scale;
  for (int group = 0; group < 16; ++group) {
    const int stored = rounded.groups[group].scale + 32;
    put_bits(block.scale_nibbles[group % 8], stored & 15, group / 8 * 4);
    put_bits(block.scale_pairs[group % 4], stored >> 4, group / 4 * 2);
  }
  for (int i = 0; i < 256; ++i) {
    put_split_pair(block.pairs, i, rounded.codes[i] & 3);
    put_bits(block.high_bits[i % 32], rounded.codes[i] >> 2, i / 32);
  }
}

void fit(BlockQ6_K& block, Group weights) {
  const Rounded rounded = round_groups_about_zero(weights, 16, about_zero(6), 127);
  block.scale = rounded.scale;
  for (int group = 0; group < 16; ++group) {
    block.group_scales[group] = static_cast<int8_t>(rounded.groups[group].scale);
  }
  for (int i = 0; i < 256; ++i) {
    put_bits(block.nibbles[i / 128 * 64 + i % 64], rounded.codes[i] & 15, i / 64 % 2 * 4);
    put_split_pair(block.high_pairs, i, rounded.codes[i] >> 4);
  }
}

void fit(BlockIQ4_XS& block, Group weights) {
  const Rounded rounded = round_groups_about_zero(weights, 32, kIq4, 31);
  block.scale = rounded.scale;
  for (int group = 0; group < 8; ++group) {
    const int stored = rounded.groups[group].scale + 32;
    put_packed_field<4>(block.scale_nibbles, group, stored & 15);
    put_packed_field<2>(block.scale_pairs, group, stored >> 4);
    for (int i = 0; i < 32; ++i) {
      put_split_nibble(block.nibbles[group], i, rounded.codes[32 * group + i]);
    }
  }
}

void fit(BlockQ2_K& block, Group weights) {
  const Rounded rounded = round_groups_with_offsets(weights, 16, from_zero(2), 15);
  block.scale = rounded.scale;
  block.min_scale = rounded.min_scale;
  for (int group = 0; group < 16; ++group) {
    const Grid& grid = rounded.groups[group];
    put_bits(block.scales_and_mins[group], grid.scale | grid.min << 4, 0);
  }
  for (int i = 0; i < 256; ++i) put_split_pair(block.pairs, i, rounded.codes[i]);
}

void fit(BlockQ4_K& block, Group weights) { fit_with_group_scales(block, weights); }

void fit(BlockQ5_K& block, Group weights) { fit_with_group_scales(block, weights); }

}  // namespace shoal::encoding
