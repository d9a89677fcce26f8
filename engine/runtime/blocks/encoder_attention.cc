#include "engine/runtime/blocks/run.h"

namespace shoal {

void run(const EncoderAttention& attention, const Forward& forward, const HeldBlock& block,
         Rows input, Rows sum) {
  const auto by = [&](EncoderAttention::Roles role, Rows output) {
    return Projection{&block.weights.matrices.at(role), output,
                      block.weights.vectors.at(role).get(),
                      /*accumulate=*/role == EncoderAttention::kOutput};
  };
  const auto [queries, keys, values, results] = forward.temporaries(attention.temporaries());
  forward.backend.project(input,
                          {{by(EncoderAttention::kQuery, queries), by(EncoderAttention::kKey, keys),
                            by(EncoderAttention::kValue, values)}});
  forward.backend.attend_both_ways(attention.shape, queries, keys, values, results);
  forward.backend.project(results, {{by(EncoderAttention::kOutput, sum)}});
}

}  // namespace shoal
