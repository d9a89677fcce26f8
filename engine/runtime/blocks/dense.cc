#include "engine/runtime/blocks/run.h"

namespace shoal {

void run(const Dense& dense, const Forward& forward, const HeldBlock& block, Rows input, Rows sum) {
  if (dense.hidden != 0) forward.backend.feed_forward(block.weights.network, input, nullptr, sum);
}

}  // namespace shoal
