// Attention within whole texts. Neighbouring tokens read the same rows, as a token's heads do in
// sparse attention, so this gives that one's kernels a token for each lane.

#include <algorithm>

#include "engine/backend/cpu/mixers.h"

namespace shoal::cpu {
namespace {

// Some neighbouring tokens of one text.
struct Queries {
  Range text;
  Range own;
};

// One head's part of the text's rows from `first` on. It is empty past the text's end.
RowList list_of(Rows rows, size_t column, uint32_t first, Range text) {
  RowList list;
  list.count = std::min(kListedRows, text.end - std::min(first, text.end));
  list.type = CacheType::kF32;
  for (uint32_t i = 0; i < list.count; ++i) {
    list.rows[i] = reinterpret_cast<const std::byte*>(rows.row(first + i) + column);
  }
  return list;
}

}  // namespace

void attend_both_ways(Context context, const Batch& batch, const AttentionConfig& config,
                      Rows queries, Rows keys, Rows values, Rows output) {
  const std::span<Queries> groups = context.take<Queries>(batch.rows());
  size_t count = 0;
  for (Range text; const Segment& segment : batch.segments) {
    text = {text.end, text.end + segment.length};
    for (uint32_t first = text.first; first < text.end; first += kMostHeadLanes) {
      groups[count++] = {text, {first, std::min(first + kMostHeadLanes, text.end)}};
    }
  }

  const Kernels& kernels = context.kernels;
  const uint32_t size = config.head_size;
  context.pool.run(count * config.heads, [&](size_t task) {
    const auto [text, own] = groups[task / config.heads];
    const size_t head = task % config.heads;
    const float* rows[kMostHeadLanes];
    for (uint32_t i = 0; i < own.size(); ++i) rows[i] = queries.row(own.first + i) + head * size;
    alignas(64) float floats[kMaxHeadSize * kMostHeadLanes];
    kernels.heads_to_lanes(rows, own.size(), size, config.score_scale(), floats);
    const HeadLanes lanes{floats, round_up(own.size(), kHeadSizeMultiple), size};

    PartialLanes partial;
    const size_t shared = head / (config.heads / config.kv_heads) * size;
    for (uint32_t first = text.first; first < text.end; first += kListedRows) {
      kernels.attend_to_rows(
          lanes, list_of(keys, shared, first, text), list_of(values, shared, first, text),
          list_of(keys, shared, first + kListedRows, text), first == text.first, partial);
    }

    float inverses[kMostHeadLanes];
    for (uint32_t i = 0; i < own.size(); ++i) inverses[i] = 1 / partial.total[i];
    kernels.lanes_to_heads({partial.sums, lanes.lanes, size}, inverses, own.size(), floats);
    for (size_t i = 0; i < own.size(); ++i) {
      std::copy_n(floats + i * size, size, output.row(own.first + i) + head * size);
    }
  });
}

}  // namespace shoal::cpu
