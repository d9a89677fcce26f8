#include "engine/runtime/blocks/run.h"

namespace shoal {

void run(const Perceptron& network, const Forward& forward, const HeldBlock& block, Rows input,
         Rows sum) {
  const auto by = [&](Perceptron::Roles role, Rows output) {
    return Projection{&block.weights.matrices.at(role), output,
                      block.weights.vectors.at(role).get(),
                      /*accumulate=*/role == Perceptron::kDown};
  };
  const auto [hidden] = forward.temporaries(network.temporaries());
  forward.backend.project(input, {{by(Perceptron::kUp, hidden)}});
  forward.backend.gelu(hidden);
  forward.backend.project(hidden, {{by(Perceptron::kDown, sum)}});
}

}  // namespace shoal
