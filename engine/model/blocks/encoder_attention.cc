#include "engine/model/blocks/encoder_attention.h"

#include <algorithm>

#include "engine/model/blocks/attention.h"

namespace shoal {

BlockLayout EncoderAttention::take_tensors(const TensorsUnder& layer, uint32_t width) const {
  const uint32_t queries = shape.query_width();
  BlockLayout layout;
  std::ranges::copy(take_projections(layer, width, queries, shape.kv_width()),
                    layout.matrices.begin() + kQuery);
  std::ranges::copy(take_biases(layer, queries, shape.kv_width()), layout.vectors.begin() + kQuery);
  layout.matrices[kOutput] = layer.take("attn_output.weight", queries, width);
  layout.vectors[kOutput] = layer.take_if_present("attn_output.bias", width);
  return layout;
}

Needs EncoderAttention::needs() const {
  // A token reads twice as many others as it would if it saw only the earlier ones.
  return {.work = {.multiply_adds_per_depth = 4.0 * shape.query_width()},
          .room = {.temporaries = padded(temporaries()),
                   .product_inputs = shape.query_width(),
                   .listings = shape.heads}};
}

}  // namespace shoal
