#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "engine/model/tensor_slice.h"
#include "engine/ops/parameters.h"

namespace shoal {

inline constexpr size_t kMostRoles = 6;

// A block's tensors, generic over how they are held: as slices of a file in a layout, and as a
// back end's objects in a worker. Any of them may be absent.
template <typename Matrix, typename Vector>
struct BlockTensors {
  Vector norm;
  // Each kind of body has two enums that give these their roles.
  std::array<Matrix, kMostRoles> matrices;
  std::array<Vector, kMostRoles> vectors;
  FeedForwardOf<Matrix> network;  // one that every token goes through

  // Call `visit` with each matrix of one block, or with the same matrix of several.
  template <typename Visit, typename... Blocks>
  static void each_matrix(Visit visit, Blocks&... blocks) {
    for (size_t role = 0; role < kMostRoles; ++role) visit(blocks.matrices.at(role)...);
    visit(blocks.network.gate...), visit(blocks.network.up...), visit(blocks.network.down...);
  }

  template <typename Visit, typename... Blocks>
  static void each_vector(Visit visit, Blocks&... blocks) {
    visit(blocks.norm...);
    for (size_t role = 0; role < kMostRoles; ++role) visit(blocks.vectors.at(role)...);
  }
};

using NetworkLayout = FeedForwardOf<TensorSlice>;

struct BlockLayout : BlockTensors<TensorSlice, TensorSlice> {
  // Routed experts, which other workers may hold. They are slices of the same tensors, so all have
  // one shape and type.
  std::vector<NetworkLayout> experts;
};

}  // namespace shoal
