// Walks over the tensors that a share holds. The share must have no portion: narrow the layout
// first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>

#include "engine/model/share.h"

namespace shoal {

inline Share without_portion(const Share& share) {
  return {share.first_layer, share.end_layer, share.experts};
}

// Calls `matrix` or `vector` with each slice that the share holds, absent ones included. But for
// each layer's routed experts it calls `bank`, with all of them and with the indices of those held.
template <typename OnMatrix, typename OnVector, typename OnBank>
void each_part(const ModelLayout& layout, const Share& share, bool mtp, OnMatrix matrix,
               OnVector vector, OnBank bank) {
  const auto layer_without_experts = [&](std::span<const BlockLayout> blocks) {
    for (const BlockLayout& block : blocks) {
      BlockLayout::each_matrix(matrix, block);
      BlockLayout::each_vector(vector, block);
    }
  };
  const bool has_head = share.has_head(layout.config);
  const bool mtp_borrows = has_head && mtp && !layout.require_mtp().embedding;
  if (share.embeds() || (has_head && layout.is_tied()) || mtp_borrows) matrix(layout.embedding);
  if (share.embeds()) {
    ReaderLayout::each_vector(vector, layout.entry);
    EncoderEndsLayout::each_of_entry(vector, layout.ends);
  }
  if (share.owns_layers()) vector(layout.rope_divisors);
  for (uint32_t layer = share.first_layer; layer < share.layers_run().end; ++layer) {
    layer_without_experts(share.blocks_run(layer, layout.layers[layer]));
  }
  for (const auto& [layer, experts] : share.experts)
    bank(experts_of(layout.layers[layer]), experts);
  if (!has_head) return;
  ReaderLayout::each_matrix(matrix, layout.exit);
  ReaderLayout::each_vector(vector, layout.exit);
  EncoderEndsLayout::each_of_exit(vector, layout.ends);
  matrix(layout.output);
  if (!mtp) return;
  const MtpLayout& head = layout.require_mtp();
  MtpLayout::each_matrix(matrix, head);
  MtpLayout::each_vector(vector, head);
  layer_without_experts(head.layer);
  bank(experts_of(head.layer), std::views::iota(size_t{0}, experts_of(head.layer).size()));
}

// The same with each expert's tensors.
template <typename OnMatrix, typename OnVector>
void each_slice(const ModelLayout& layout, const Share& share, bool mtp, OnMatrix matrix,
                OnVector vector) {
  each_part(layout, share, mtp, matrix, vector,
            [&](std::span<const NetworkLayout> all, const auto& held) {
              for (const size_t index : held) {
                NetworkLayout::each_matrix(matrix, all[index]);
                NetworkLayout::each_bias(vector, all[index]);
              }
            });
}

}  // namespace shoal
