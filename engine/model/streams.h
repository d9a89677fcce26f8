#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "engine/model/block_tensors.h"
#include "engine/model/keys.h"
#include "engine/model/needs.h"
#include "engine/model/tensor_source.h"

namespace shoal {

// The names of a reader's tensors, without ".weight".
struct ReaderNames {
  std::string_view norm;
  std::string_view mixer;  // what the others begin with; none for a mean of the streams
};

// A residual is a row for each token, of one stream of the model's width or of several. All begin
// as the token's embedding. A block reads one width from them, and its result goes to each.
struct Streams {
  enum class Mixing : uint8_t {
    kNone,
    // The streams are normalised apart, gated value by value, and averaged. Each takes the result
    // times a weight of its own.
    kGated,
    // A weighted sum of the streams is normalised. Each takes a share of the result, and of every
    // stream, by a matrix whose rows and columns add up to one.
    kBalanced,
  };

  uint32_t count = 1;
  Mixing mixing = Mixing::kNone;
  uint32_t rank = 0;  // of the projection that makes gates
  Balancing balancing;
  // For one stream. A block then reads the residual as it is, and its norm comes after its result
  // has been added: about the mean, and with a bias.
  bool norms_after = false;

  static Streams read_gated(const Keys& keys);
  static Streams read_balanced(const Keys& keys);

  uint32_t norm_width(uint32_t width) const {
    return mixing == Mixing::kGated ? count * width : width;
  }
  // The weights that a block writes its result by: one for each stream, and then any matrix.
  uint32_t write_weights() const;
  // A block's reader `writes`, and so also makes those. The output head's does not.
  ReaderLayout take_reader(const TensorsUnder& tensors, ReaderNames names, uint32_t width,
                           bool writes) const;
  // What reading goes through: the normalised streams, their gates, and what `down` makes.
  std::array<uint32_t, 3> temporaries(uint32_t width) const;
  StepRoom room(uint32_t width) const;

  bool operator==(const Streams&) const = default;
};

}  // namespace shoal
