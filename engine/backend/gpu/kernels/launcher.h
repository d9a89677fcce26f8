// Which kernel carries out each command. This is the one kernel source that every target builds.
#pragma once

#include "engine/backend/gpu/kernels/attention.h"
#include "engine/backend/gpu/kernels/delta_net.h"
#include "engine/backend/gpu/kernels/encoder.h"
#include "engine/backend/gpu/kernels/exchange.h"
#include "engine/backend/gpu/kernels/experts.h"
#include "engine/backend/gpu/kernels/heads.h"
#include "engine/backend/gpu/kernels/indexer.h"
#include "engine/backend/gpu/kernels/records.h"
#include "engine/backend/gpu/kernels/rows.h"
#include "engine/backend/gpu/kernels/shortlist.h"
#include "engine/backend/gpu/kernels/sparse_attention.h"
#include "engine/backend/gpu/kernels/streams.h"
#include "engine/backend/gpu/kernels/tiled_products.h"
#include "engine/backend/gpu/kernels/vector_products.h"
#include "engine/base/error.h"

namespace shoal::gpu {

// The narrower of the vendors' limits: HIP counts a dimension's threads in 32 bits, and CUDA the
// blocks of the last two in 16.
inline void check_grid(Grid grid) {
  constexpr uint32_t kMostInX = UINT32_MAX / kBlockThreads;
  constexpr uint32_t kMostInOthers = UINT16_MAX;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0 || grid.x > kMostInX || grid.y > kMostInOthers ||
      grid.z > kMostInOthers) {
    fail("no GPU takes a grid of ", grid.x, " x ", grid.y, " x ", grid.z, " blocks");
  }
}

// A visitor of Commands. `Target` has `copy(command)` and `launch<Kernel>(command)`.
template <typename Target, typename Core>
struct Launcher {
  Target& target;

  void operator()(const Copy& c) const { target.copy(c); }
  void operator()(const SelectOutputs& c) const { launch<SelectOutputsKernel>(c); }
  void operator()(const Add& c) const { launch<AddKernel>(c); }
  void operator()(const Scale& c) const { launch<ScaleKernel>(c); }
  void operator()(const Norm& c) const { launch<NormKernel>(c); }
  void operator()(const AddSquares& c) const { launch<AddSquaresKernel>(c); }
  void operator()(const NormBy& c) const { launch<NormByKernel>(c); }
  void operator()(const Rotate& c) const { launch<RotateKernel>(c); }
  void operator()(const Quantize& c) const { launch<QuantizeKernel>(c); }
  void operator()(const AddStrips& c) const { launch<AddStripsKernel>(c); }
  void operator()(const Route& c) const { launch<RouteKernel>(c); }
  void operator()(const GroupChoices& c) const { launch<GroupChoicesKernel>(c); }
  void operator()(const MixExperts& c) const { launch<MixExpertsKernel>(c); }
  void operator()(const CacheTokens& c) const { launch<CacheTokensKernel>(c); }
  void operator()(const RotateAndCache& c) const { launch<RotateAndCacheKernel>(c); }
  void operator()(const MergeSplits& c) const { launch<MergeSplitsKernel>(c); }
  void operator()(const MergeStretches& c) const { launch<MergeSplitsKernel>(c); }
  void operator()(const Silu& c) const { launch<SiluKernel>(c); }
  void operator()(const Gelu& c) const { launch<GeluKernel>(c); }
  void operator()(const AttendBothWays& c) const { launch<AttendBothWaysKernel>(c); }
  void operator()(const LayerNorm& c) const { launch<LayerNormKernel>(c); }
  void operator()(const RouteByToken& c) const { launch<RouteByTokenKernel>(c); }
  void operator()(const Record& c) const { launch<RecordKernel>(c); }
  void operator()(const Pool& c) const { launch<PoolKernel>(c); }
  void operator()(const PickPools& c) const { launch<PickPoolsKernel>(c); }
  void operator()(const Remember& c) const { launch<RememberKernel>(c); }
  void operator()(const FillStreams& c) const { launch<FillStreamsKernel>(c); }
  void operator()(const ReadGated& c) const { launch<ReadGatedKernel>(c); }
  void operator()(const ReadBalanced& c) const { launch<ReadBalancedKernel>(c); }
  void operator()(const WriteStreams& c) const { launch<WriteStreamsKernel>(c); }
  void operator()(const WeighByMatch& c) const { launch<WeighByMatchKernel>(c); }
  void operator()(const Convolve& c) const { launch<ConvolveKernel>(c); }
  void operator()(const SummariseSpans& c) const { launch<SummariseSpansKernel>(c); }
  void operator()(const Shortlist& c) const { launch<ShortlistKernel>(c); }
  void operator()(const Probe& c) const { launch<ProbeKernel<Core>>(c); }
  void operator()(const PostTerms& c) const { launch<PostTermsKernel>(c); }
  void operator()(const AwaitSums& c) const { launch<AwaitSumsKernel>(c); }

  void operator()(const Attend& c) const {
    switch (c.block_queries) {
      case Attend::kWideQueries:
        return launch<AttendKernel<AttendByHalfTiles<Attend::kWideQueries, Core>>>(c);
      case Attend::kTiledQueries:
        return launch<AttendKernel<AttendByHalfTiles<Attend::kTiledQueries, Core>>>(c);
      default:
        return launch<AttendKernel<AttendByFloats>>(c);
    }
  }

  void operator()(const AttendWithin& c) const {
    if (!c.on_matrix_cores()) return launch<AttendWithinKernel<RecordsByFloats>>(c);
    if (c.block_heads == kFewHeads)
      return launch<AttendWithinKernel<RecordsByHalfTiles<kFewHeads, Core>>>(c);
    launch<AttendWithinKernel<RecordsByHalfTiles<kManyHeads, Core>>>(c);
  }

  void operator()(const ScorePools& c) const {
    if (!c.on_matrix_cores) return launch<ScorePoolsKernel<RecordsByFloats>>(c);
    if (c.heads <= kFewHeads)
      return launch<ScorePoolsKernel<RecordsByHalfTiles<kFewHeads, Core>>>(c);
    launch<ScorePoolsKernel<RecordsByHalfTiles<kManyHeads, Core>>>(c);
  }

  void operator()(const DeltaRule& c) const {
    switch (c.phase) {
      case DeltaRule::Phase::kFactors:
        return launch<DeltaFactorsKernel>(c);
      case DeltaRule::Phase::kRecurrence:
        if (c.size == DeltaRule::kUsualSize) return launch_recurrence<DeltaRule::kUsualSize>(c);
        return launch_recurrence<0>(c);
      case DeltaRule::Phase::kGate:
        return launch<DeltaGateKernel>(c);
    }
  }

  // The commands that read weights.
  template <typename Typed>
  void operator()(const Typed& c) const {
    SupportedBlocks::dispatch(c.type,
                              [&]<typename Block>() { this->template launch_for<Block>(c); });
  }

 private:
  template <typename Kernel, typename Arguments>
  void launch(const Arguments& c) const {
    static_assert(sizeof(typename Kernel::Shared) <= 64 << 10, "AMD's most shared memory");
    static_assert(sizeof(Arguments) <= 4096, "the most that any GPU passes to a kernel");
    check_grid(c.grid());
    target.template launch<Kernel>(c);
  }

  template <uint32_t kSize>
  void launch_recurrence(const DeltaRule& c) const {
    if (c.convolution.input.own != nullptr) return launch<ConvolvedRecurrenceKernel<kSize>>(c);
    if (c.decays != nullptr) return launch<DeltaRecurrenceKernel<kSize, true>>(c);
    launch<DeltaRecurrenceKernel<kSize, false>>(c);
  }

  template <typename Block>
  void launch_for(const PackTiles& c) const {
    launch<PackTilesKernel<Block>>(c);
  }
  template <typename Block>
  void launch_for(const Embed& c) const {
    launch<EmbedKernel<typename Format<Block>::Family>>(c);
  }
  template <typename Block>
  void launch_for(const MixedProduct& c) const {
    launch<MixedProductKernel<Block>>(c);
  }
  template <typename Block>
  void launch_for(const Product& c) const {
    using Family = typename Format<Block>::Family;
    if (!c.tiled()) {
      if (c.block_tokens == 1) return launch<VectorProductKernel<Block, 1>>(c);
      return launch<VectorProductKernel<Block, Product::kFewTokens>>(c);
    }
    if constexpr (Block::kValues > 1) {
      if (c.method == Product::Method::kMatrixTiles) return launch_matrix_tiles<Family>(c);
    }
    if (c.block_tokens == Product::kNarrowTile) {
      return launch<TiledProductKernel<ByDotProducts<Family, Product::kNarrowTile>>>(c);
    }
    launch<TiledProductKernel<ByDotProducts<Family, Product::kUsualTile>>>(c);
  }

  template <typename Family, uint32_t kTokens = Product::kNarrowTile>
  void launch_matrix_tiles(const Product& c) const {
    if constexpr (kTokens <= Product::kUsualTile) {
      if (c.block_tokens > kTokens) return launch_matrix_tiles<Family, 2 * kTokens>(c);
    }
    launch<TiledProductKernel<ByMatrixCores<Family, kTokens, Core>>>(c);
  }
};

}  // namespace shoal::gpu
