// Models that generate nothing, and give one row for a whole text: an embedding, or a score.
#pragma once

#include <cstdint>

#include "engine/model/keys.h"
#include "engine/model/tensor_slice.h"

namespace shoal {

// Which of a text's final states make its row. The numbers are those of a file's `pooling_type`.
enum class Summary : uint8_t {
  kNone,  // the model generates
  kMean,
  kFirst,
  kLast,
  kScore,  // of the first, through a layer with tanh and a row of weights
};

// As --pooling spells them.
inline constexpr const char* kSummaryNames[] = {"none", "mean", "cls", "last", "rank"};

inline Summary read_summary(const Keys& keys) {
  return static_cast<Summary>(
      keys.count("pooling_type", static_cast<uint32_t>(Summary::kScore), 0));
}

// The small tables at an encoder's two ends, which the host applies. Any of them may be absent.
template <typename Table>
struct EncoderEndsOf {
  // A token's embedding gains a row of each: for its position, and for its part of a pair of texts.
  Table positions, parts;
  Table pooler, pooler_bias, scorer, scorer_bias;

  template <typename Visit, typename... Ends>
  static void each_of_entry(Visit visit, Ends&... ends) {
    visit(ends.positions...), visit(ends.parts...);
  }
  template <typename Visit, typename... Ends>
  static void each_of_exit(Visit visit, Ends&... ends) {
    visit(ends.pooler...), visit(ends.pooler_bias...);
    visit(ends.scorer...), visit(ends.scorer_bias...);
  }
};

using EncoderEndsLayout = EncoderEndsOf<TensorSlice>;

}  // namespace shoal
