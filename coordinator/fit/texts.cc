#include "coordinator/fit/texts.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace shoal::fit {
namespace {

using quality::Chunks;

constexpr uint32_t kMostHeldOutChunks = 8;
constexpr uint32_t kMostTrialChunks = 8;
// The probe goes through the rest of the model once for each tensor, so it is short. It is made of
// pieces, so that it is not all of one subject.
constexpr uint32_t kProbeTokens = 256;
constexpr uint32_t kProbePieces = 4;

// The middle one of each of `count` equal stretches.
uint64_t spread_place(uint64_t index, uint64_t count, uint64_t among) {
  return (2 * index + 1) * among / (2 * count);
}

// Takes out so many chunks, evenly spread.
Chunks take_spread(Chunks& from, uint32_t count) {
  Chunks taken{from.length};
  Chunks left{from.length};
  for (uint32_t index = 0; index < from.count(); ++index) {
    const bool is_next =
        taken.count() < count && index == spread_place(taken.count(), count, from.count());
    std::ranges::copy(from.chunk(index), std::back_inserter((is_next ? taken : left).tokens));
  }
  from = std::move(left);
  return taken;
}

std::vector<Token> probe_of(const Chunks& text) {
  const uint32_t length = std::min(kProbeTokens, text.length) / kProbePieces;
  std::vector<Token> probe;
  for (size_t piece = 0; piece < kProbePieces; ++piece) {
    const auto chunk = text.chunk(spread_place(piece, kProbePieces, text.count()));
    std::ranges::copy(chunk.subspan(piece * length, length), std::back_inserter(probe));
  }
  return probe;
}

}  // namespace

Texts deal_out(const Chunks& text, Chunks held_out, uint32_t most_chunks, bool has_experts) {
  Chunks all = text;
  Chunks left = take_spread(all, std::min(most_chunks, text.count()));
  const uint32_t count = left.count();
  Texts texts;
  texts.held_out = held_out.tokens.empty()
                       ? take_spread(left, std::clamp(count / 8, 1U, kMostHeldOutChunks))
                       : take_spread(held_out, std::min(held_out.count(), kMostHeldOutChunks));
  texts.trial = take_spread(left, has_experts ? std::clamp(count / 16, 1U, kMostTrialChunks) : 0);
  texts.probe = probe_of(left);
  texts.calibration = std::move(left);
  return texts;
}

void append_scored(const Chunks& chunks, std::span<const float> rows, std::vector<float>& scored) {
  const size_t width = rows.size() / chunks.length;
  std::ranges::copy(rows.subspan(chunks.first_scored() * width, chunks.rows_each() * width),
                    std::back_inserter(scored));
}

}  // namespace shoal::fit
