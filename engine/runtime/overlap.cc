#include "engine/runtime/overlap.h"

#include <algorithm>
#include <utility>

namespace shoal {
namespace {

// `cut` is a position inside the segment, and no later than its `settled()`.
std::pair<Segment, Segment> cut_at(const Segment& segment, uint32_t cut) {
  Segment front = segment;
  Segment back = segment;
  front.length = cut - segment.position;
  front.undoable = 0;
  std::erase_if(front.snapshots, [cut](SnapshotPoint point) { return point.position > cut; });
  back.position = cut;
  back.length -= front.length;
  back.logged = 0;
  std::erase_if(back.snapshots, [cut](SnapshotPoint point) { return point.position <= cut; });
  return {std::move(front), std::move(back)};
}

}  // namespace

std::optional<Halves> halve(const Batch& batch) {
  Halves halves;
  uint32_t wanted = batch.rows() / 2;
  uint32_t first_rows = 0;
  for (Segment segment : batch.segments) {
    segment.outputs = segment.drafts = 0;
    if (segment.length <= wanted) {
      wanted -= segment.length;
      first_rows += segment.length;
      halves[0].segments.push_back(std::move(segment));
      continue;
    }
    const uint32_t cut = std::min(segment.position + std::exchange(wanted, 0), segment.settled());
    if (cut > segment.position) {
      auto [front, back] = cut_at(segment, cut);
      first_rows += front.length;
      halves[0].segments.push_back(std::move(front));
      segment = std::move(back);
    }
    halves[1].segments.push_back(std::move(segment));
  }
  if (first_rows == 0) return std::nullopt;
  halves[0].tokens.assign(batch.tokens.begin(), batch.tokens.begin() + first_rows);
  halves[1].tokens.assign(batch.tokens.begin() + first_rows, batch.tokens.end());
  return halves;
}

Overlap::Overlap(Forward& forward, const Halves& halves)
    : forward_(forward),
      halves_(halves),
      residual_(forward.host.room(size_t{forward.rows} * forward.config.width)) {
  forward.backend.download(*forward.scratch.residual, std::as_writable_bytes(residual_));
}

void Overlap::layer(uint32_t index, const LayerWeights& weights, const ExpertBank* experts,
                    const LayerState& state) {
  take_turns([&] { forward_.mix(weights, state); });
  take_turns([&] { forward_.feed(index, weights, experts, state); });
}

void Overlap::join(const Batch& batch) {
  await(0);
  await(1);
  forward_.turn_to(batch, 0);
  forward_.backend.upload(std::as_bytes(residual_), *forward_.scratch.residual);
}

void Overlap::take_turns(const std::function<void()>& half_layer) {
  for (size_t half = 0; half < halves_.size(); ++half) {
    forward_.turn_to(halves_.at(half), half * halves_[0].rows());
    forward_.backend.upload(std::as_bytes(await(half)), *forward_.scratch.residual);
    half_layer();
    forward_.send_terms(forward_.residual());
  }
  sent_ = true;
}

std::span<float> Overlap::await(size_t half) {
  const size_t cut = size_t{halves_[0].rows()} * forward_.config.width;
  const std::span<float> rows = half == 0 ? residual_.first(cut) : residual_.subspan(cut);
  if (sent_) forward_.receive_sums(rows);
  return rows;
}

}  // namespace shoal
