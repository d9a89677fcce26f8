#include <span>

#include "engine/runtime/blocks/run.h"

namespace shoal {
namespace {

using enum Attention::Matrices;
using enum Attention::Vectors;

// Returns the heads' results. If it only caches, there are no rows of queries.
Rows attend(const Attention& attention, const Forward& forward, const HeldBlock& block, Rows input,
            bool only_caches) {
  Backend& backend = forward.backend;
  const AttentionConfig& shape = attention.shape;
  const auto& matrices = block.weights.matrices;
  const auto& vectors = block.weights.vectors;
  auto [queries, keys, values, results] = forward.temporaries(attention.temporaries());
  if (only_caches) queries.count = 0;
  const auto rotation = [&](const Buffer* norm, uint32_t heads) {
    return Rotation{.norm = norm,
                    .epsilon = forward.config.epsilon,
                    .angles = forward.view(forward.scratch.angles, forward.config.rope.size),
                    .heads = heads,
                    .head_size = shape.head_size,
                    .adjacent = forward.config.rope.adjacent,
                    .hadamard = is_quantized(block.state.cache.key_type)};
  };

  const Projection projections[] = {{&matrices[kQuery], queries, vectors[kQueryBias].get()},
                                    {&matrices[kKey], keys, vectors[kKeyBias].get()},
                                    {&matrices[kValue], values, vectors[kValueBias].get()}};
  backend.project(input, std::span(projections).subspan(only_caches ? 1 : 0));
  if (!only_caches) backend.rotate(rotation(vectors[kQueryNorm].get(), shape.heads), queries);
  backend.rotate(rotation(vectors[kKeyNorm].get(), shape.kv_heads), keys);
  backend.attend(shape, queries, keys, values, block.state.cache, results);
  return results;
}

}  // namespace

void run(const Attention& attention, const Forward& forward, const HeldBlock& block, Rows input,
         Rows sum) {
  if (attention.shape.heads == 0) return;
  const Rows results = attend(attention, forward, block, input, /*only_caches=*/false);
  forward.backend.project(
      results, {{{.matrix = &block.weights.matrices[kOutput], .output = sum, .accumulate = true}}});
}

void cache(const Attention& attention, const Forward& forward, const HeldBlock& block, Rows input) {
  if (attention.shape.heads != 0) attend(attention, forward, block, input, /*only_caches=*/true);
}

}  // namespace shoal
