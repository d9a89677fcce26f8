#include "engine/runtime/blocks/run.h"

namespace shoal {

void run(const DeltaNet& net, const Forward& forward, const HeldBlock& block, Rows input,
         Rows sum) {
  using enum DeltaNet::Matrices;
  using enum DeltaNet::Vectors;
  if (net.shape.key_heads == 0) return;
  Backend& backend = forward.backend;
  const auto& matrices = block.weights.matrices;
  const auto& vectors = block.weights.vectors;
  const auto [projected, convolved, gate, results, alpha, beta] =
      forward.temporaries(net.temporaries());

  backend.project(input, {{{&matrices[kQkv], projected},
                           {&matrices[kGate], gate},
                           {&matrices[kAlpha], alpha},
                           {&matrices[kBeta], beta}}});
  backend.convolve(projected, *vectors[kConv], block.state.recurrent, convolved);
  backend.delta_rule(net.shape,
                     {.mixed = convolved,
                      .alpha = alpha,
                      .beta = beta,
                      .gate = gate,
                      .decay_rate = vectors[kDecayRate].get(),
                      .alpha_bias = vectors[kAlphaBias].get(),
                      .head_norm = vectors[kHeadNorm].get(),
                      .epsilon = forward.config.epsilon},
                     block.state.recurrent, results);
  backend.project(results, {{{.matrix = &matrices[kOutput], .output = sum, .accumulate = true}}});
}

}  // namespace shoal
