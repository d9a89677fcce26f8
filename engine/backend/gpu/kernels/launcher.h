// Which kernel carries out each command. This is the one kernel source that every target builds.
#pragma once

#include "engine/backend/gpu/kernels/attention.h"
#include "engine/backend/gpu/kernels/delta_net.h"
#include "engine/backend/gpu/kernels/experts.h"
#include "engine/backend/gpu/kernels/products.h"
#include "engine/backend/gpu/kernels/rows.h"
#include "engine/backend/gpu/kernels/shortlist.h"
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
  void operator()(const Route& c) const { launch<RouteKernel>(c); }
  void operator()(const GroupChoices& c) const { launch<GroupChoicesKernel>(c); }
  void operator()(const MixExperts& c) const { launch<MixExpertsKernel>(c); }
  void operator()(const CacheTokens& c) const { launch<CacheTokensKernel>(c); }
  void operator()(const MergeSplits& c) const { launch<MergeSplitsKernel>(c); }
  void operator()(const Convolve& c) const { launch<ConvolveKernel>(c); }
  void operator()(const SummariseSpans& c) const { launch<SummariseSpansKernel>(c); }
  void operator()(const Shortlist& c) const { launch<ShortlistKernel>(c); }
  void operator()(const Probe& c) const { launch<ProbeKernel<Core>>(c); }

  void operator()(const Attend& c) const {
    if (c.matrix_cores) return launch<AttendKernel<AttendByHalfTiles<Core>>>(c);
    launch<AttendKernel<AttendByFloats>>(c);
  }

  void operator()(const DeltaRule& c) const {
    switch (c.phase) {
      case DeltaRule::Phase::kFactors:
        return launch<DeltaFactorsKernel>(c);
      case DeltaRule::Phase::kRecurrence:
        return launch<DeltaRecurrenceKernel>(c);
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
    static_assert(sizeof(typename Kernel::Shared) <= 48 << 10, "CUDA's most static shared memory");
    static_assert(sizeof(Arguments) <= 4096, "the most that any GPU passes to a kernel");
    check_grid(c.grid());
    target.template launch<Kernel>(c);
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
  void launch_for(const Product& c) const {
    using Method = Product::Method;
    using Family = typename Format<Block>::Family;
    if (c.method == Method::kOneToken) return launch<VectorProductKernel<Block, 1>>(c);
    if (!c.tiled()) return launch<VectorProductKernel<Block, Product::kFewTokens>>(c);
    // Unquantized weights meet unrounded activations, which matrix cores cannot take.
    if constexpr (Block::kValues > 1) {
      if (c.method == Method::kMatrixTiles) {
        return launch<TiledProductKernel<ByMatrixCores<Family, Core>>>(c);
      }
    }
    launch<TiledProductKernel<ByDotProducts<Family>>>(c);
  }
};

}  // namespace shoal::gpu
