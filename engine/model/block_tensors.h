#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "engine/model/tensor_slice.h"
#include "engine/ops/parameters.h"

namespace shoal {

inline constexpr size_t kMostRoles = 9;

// The tensors below are generic over how they are held: as slices of a file in a layout, and as a
// back end's objects in a worker. Any of them may be absent. `each_matrix` and `each_vector` call
// `visit` with each of one's, or with the same of several.

// What makes a block's input, or the output head's, from the residual. Streams says how.
template <typename Matrix, typename Vector>
struct ReaderOf {
  Vector norm;
  Matrix down, inject, up;
  Vector scales, bases;
  Vector norm_bias;

  template <typename Visit, typename... Readers>
  static void each_matrix(Visit visit, Readers&... readers) {
    visit(readers.down...), visit(readers.inject...), visit(readers.up...);
  }
  template <typename Visit, typename... Readers>
  static void each_vector(Visit visit, Readers&... readers) {
    visit(readers.norm...), visit(readers.scales...), visit(readers.bases...);
    visit(readers.norm_bias...);
  }
};

// What makes the records of pools. Pooler says how.
template <typename Matrix, typename Vector>
struct PoolerOf {
  Matrix values, gates;
  Vector place_biases, norm, norm_bias;

  template <typename Visit, typename... Poolers>
  static void each_matrix(Visit visit, Poolers&... poolers) {
    visit(poolers.values...), visit(poolers.gates...);
  }
  template <typename Visit, typename... Poolers>
  static void each_vector(Visit visit, Poolers&... poolers) {
    visit(poolers.place_biases...), visit(poolers.norm...), visit(poolers.norm_bias...);
  }
};

template <typename Matrix, typename Vector>
struct IndexerOf {
  PoolerOf<Matrix, Vector> keys;
  Matrix queries, head_weights;
  Vector query_norm;
};

template <typename Matrix, typename Vector>
struct BlockTensors {
  using Reader = ReaderOf<Matrix, Vector>;
  using Pooler = PoolerOf<Matrix, Vector>;

  Reader reader;
  // Each kind of body has two enums that give these their roles.
  std::array<Matrix, kMostRoles> matrices;
  std::array<Vector, kMostRoles> vectors;
  FeedForwardOf<Matrix, Vector> network;  // one that every token goes through
  Pooler pooler;
  IndexerOf<Matrix, Vector> indexer;

  template <typename Visit, typename... Blocks>
  static void each_matrix(Visit visit, Blocks&... blocks) {
    each_projection(visit, blocks...);
    FeedForwardOf<Matrix, Vector>::each_matrix(visit, blocks.network...);
  }

  // The matrices that are not the network's.
  template <typename Visit, typename... Blocks>
  static void each_projection(Visit visit, Blocks&... blocks) {
    Reader::each_matrix(visit, blocks.reader...);
    for (size_t role = 0; role < kMostRoles; ++role) visit(blocks.matrices.at(role)...);
    Pooler::each_matrix(visit, blocks.pooler...);
    Pooler::each_matrix(visit, blocks.indexer.keys...);
    visit(blocks.indexer.queries...), visit(blocks.indexer.head_weights...);
  }

  template <typename Visit, typename... Blocks>
  static void each_vector(Visit visit, Blocks&... blocks) {
    Reader::each_vector(visit, blocks.reader...);
    for (size_t role = 0; role < kMostRoles; ++role) visit(blocks.vectors.at(role)...);
    Pooler::each_vector(visit, blocks.pooler...);
    Pooler::each_vector(visit, blocks.indexer.keys...);
    visit(blocks.indexer.query_norm...);
  }
};

using ReaderLayout = ReaderOf<TensorSlice, TensorSlice>;
using PoolerLayout = PoolerOf<TensorSlice, TensorSlice>;
using IndexerLayout = IndexerOf<TensorSlice, TensorSlice>;
using NetworkLayout = FeedForwardOf<TensorSlice>;

struct BlockLayout : BlockTensors<TensorSlice, TensorSlice> {
  // Routed experts, which other workers may hold. They are slices of the same tensors, so all have
  // one shape and type.
  std::vector<NetworkLayout> experts;
  // Rows that the host looks up one by one, and that no device holds.
  TensorSlice table;

  // For a partner that has none of the body.
  void keep_only_reader() { *this = {{.reader = reader}}; }
};

}  // namespace shoal
