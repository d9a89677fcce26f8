// Running the same calls on made-up inputs on two back ends, and comparing the results.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <optional>
#include <random>
#include <type_traits>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/ops/shortlist.h"
#include "engine/quant/blocks.h"

namespace shoal::check {

using Values = std::vector<float>;

// Every bit of a quantized block is random, or is `fill`, but for the scales of the whole.
template <typename Block>
Block random_block(std::mt19937& engine, std::optional<uint8_t> fill) {
  const float number = std::uniform_real_distribution<float>(-0.1F, 0.1F)(engine);
  if constexpr (std::is_same_v<Block, BlockF32>) {
    return {number};
  } else if constexpr (std::is_same_v<Block, BlockF16>) {
    return {float_to_half(number)};
  } else if constexpr (std::is_same_v<Block, BlockBF16>) {
    return {static_cast<uint16_t>(std::bit_cast<uint32_t>(number) >> 16)};
  } else {
    std::array<uint8_t, sizeof(Block)> bytes{};
    for (uint8_t& byte : bytes) byte = fill.value_or(engine());
    auto block = std::bit_cast<Block>(bytes);
    if constexpr (requires { block.scales; }) {
      block.scales.scale = float_to_half(number / 400);
      block.scales.min_scale = float_to_half(number / 50);
    } else if constexpr (std::is_same_v<Block, BlockIQ1_M>) {
      for (int bits = float_to_half(number / 200); uint16_t& quad : block.quads) {
        quad = static_cast<uint16_t>((quad & 0xfff) | bits << 12);
        bits >>= 4;
      }
    } else if constexpr (requires { block.exponent; }) {
      block.exponent = static_cast<uint8_t>(116 + engine() % 4);
    } else {
      block.scale = float_to_half(number / (Block::kValues < 256 ? 50 : 1000));
    }
    if constexpr (requires { block.min_scale; }) block.min_scale = float_to_half(number / 700);
    if constexpr (requires { block.offset; }) block.offset = float_to_half(number / -5);
    return block;
  }
}

inline std::vector<std::byte> random_blocks(std::mt19937& engine, WeightType type, size_t values,
                                            std::optional<uint8_t> fill = std::nullopt) {
  std::vector<std::byte> blocks(encoded_size(type, values));
  SupportedBlocks::dispatch(type, [&]<typename Block>() {
    for (size_t at = 0; at < blocks.size(); at += sizeof(Block)) {
      const Block block = random_block<Block>(engine, fill);
      std::memcpy(&blocks[at], &block, sizeof(block));
    }
  });
  return blocks;
}

// Owns a back end's buffers, and a random stream that is the same in every rig.
class Rig {
 public:
  explicit Rig(std::unique_ptr<Backend> opened, uint64_t workspace = 32 << 20)
      : backend(std::move(opened)) {
    backend->reserve_workspace(workspace);
  }

  // Begins the random stream again.
  void restart() { engine.seed(kSeed); }

  Values random(size_t count, float deviation = 1) {
    std::normal_distribution<float> normal(0, deviation);
    Values values(count);
    for (float& value : values) value = normal(engine);
    return values;
  }

  template <typename T>
  std::unique_ptr<Buffer> owned(const std::vector<T>& values) const {
    std::unique_ptr<Buffer> made = backend->allocate(values.size() * sizeof(T));
    backend->upload(std::as_bytes(std::span(values)), *made);
    return made;
  }
  template <typename T>
  const Buffer& buffer(const std::vector<T>& values) {
    return *buffers_.emplace_back(owned(values));
  }

  // What an earlier sequence may have left behind: NaNs, in any type.
  std::unique_ptr<Buffer> poisoned(uint64_t bytes) const {
    return owned(std::vector(bytes, std::byte{0xff}));
  }

  Rows rows(const Values& values, uint32_t width) {
    return {&buffer(values), static_cast<uint32_t>(values.size() / width), width};
  }
  Rows random_rows(uint32_t count, uint32_t width) {
    return rows(random(size_t{count} * width), width);
  }

  template <typename T>
  std::vector<T> read(const Buffer& from, size_t count) {
    std::vector<T> values(count);
    backend->download(from, std::as_writable_bytes(std::span(values)));
    return values;
  }
  Values read(Rows from) { return read<float>(*from.buffer, size_t{from.count} * from.width); }

  // Reads the rows that `make` writes. A device may quantize them too, for the next product. They
  // come back as NaNs unless that product is the same once they have been written again.
  template <typename Make>
  Values read_made(Rows made, Make make) {
    if (made.width % BlockQ8_0::kValues != 0) {
      make();
      return read(made);
    }
    const Matrix weights = matrix({WeightType::kQ8_0, 1, made.width});
    const Rows products = rows(Values(made.count), 1);
    const auto multiplied = [&] {
      backend->project(made, {{{&weights, products}}});
      return read(products);
    };
    make();
    const Values at_once = multiplied();
    backend->scale(made, 1);
    if (multiplied() != at_once) backend->scale(made, NAN);
    return read(made);
  }

  Matrix matrix(const MatrixShape& shape, std::optional<uint8_t> fill = std::nullopt) {
    Matrix made = backend->allocate_matrix(shape);
    for (uint32_t place = 0; place < shape.stacked; ++place) {
      backend->load_rows(
          made, place, 0,
          random_blocks(engine, shape.type, size_t{shape.rows} * shape.columns, fill));
    }
    return made;
  }

  static constexpr uint32_t kSeed = 1;
  std::unique_ptr<Backend> backend;
  std::mt19937 engine{kSeed};

 private:
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

// Values that int8 holds exactly, at a scale that changes from one long block to the next. With
// these a quantized product must be as exact as a float one.
inline Values exact_activations(Rig& rig, uint32_t tokens, uint32_t columns) {
  Values values;
  for (uint32_t token = 0; token < tokens; ++token) {
    for (uint32_t i = 0; i < columns; ++i) {
      const int code = i % 32 == token % 32 ? 127 : static_cast<int>(rig.engine() % 255) - 127;
      values.push_back(
          std::ldexp(static_cast<float>(code), -6 - static_cast<int>((token + i / 256) % 3)));
    }
  }
  return values;
}

// Rounding to floats bounds every error; the noise of int8 activations, only their average.
enum class Errors : uint8_t { kLargest, kRootMeanSquare };

// As a share of the root mean square of what was expected.
inline double relative_error(const Values& actual, const Values& expected,
                             Errors measure = Errors::kLargest) {
  if (actual.size() != expected.size() || expected.empty()) return INFINITY;
  double largest = 0;
  double error_squares = 0;
  double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(actual[i])) return INFINITY;
    const double error = std::abs(actual[i] - expected[i]);
    largest = std::max(largest, error);
    error_squares += error * error;
    squares += expected[i] * expected[i];
  }
  if (measure == Errors::kRootMeanSquare) return std::sqrt(error_squares / squares);
  return largest / std::sqrt(squares / static_cast<double>(expected.size()));
}

// A few hundred roundings of a float.
inline constexpr double kRoundingError = 2e-5;

// Of attention whose queries and weights are rounded to F16, each by up to 2^-11. Errors are
// largest for a sequence's first tokens, whose outputs are several times the average.
inline constexpr double kHalfError = 1e-2;

// Of attention and the delta rule, in floats.
inline constexpr double kMixerError = 50 * kRoundingError;

// Each row's shortlist: the likeliest by token, the named in order, and then the sum.
inline Values shortlists_of(Rig& rig, Rows logits, uint32_t length) {
  std::vector<Token> named(size_t{logits.count} * length);
  for (Token& token : named) token = static_cast<Token>(rig.engine() % logits.width);
  const Shortlists lists{length, &rig.buffer(named),
                         &rig.buffer(std::vector<TokenLogit>(2 * named.size())),
                         &rig.buffer(Values(logits.count))};
  rig.backend->shortlist(logits, lists);
  std::vector<TokenLogit> entries = rig.read<TokenLogit>(*lists.entries, 2 * named.size());
  Values all;
  for (size_t row = 0; const float sum : rig.read<float>(*lists.sums, logits.count)) {
    const std::span<TokenLogit> list(&entries[row++ * 2 * length], size_t{2} * length);
    std::ranges::sort(list.first(length), {}, &TokenLogit::token);
    // Tokens go digit by digit, so that no tolerance can hide a wrong one.
    for (const auto [token, logit] : list) {
      for (int shift = 0; shift < 20; shift += 4)
        all.push_back(static_cast<float>(token >> shift & 15));
      all.push_back(logit);
    }
    all.push_back(std::log(sum));
  }
  return all;
}

inline void append(Values& all, const Values& more) {
  all.insert(all.end(), more.begin(), more.end());
}

}  // namespace shoal::check
