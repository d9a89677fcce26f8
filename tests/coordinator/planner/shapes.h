// Real models' shapes, from made-up headers, and workers to plan them for.
#pragma once

#include <cstdint>
#include <vector>

#include "coordinator/planner/planner.h"

namespace shoal::testing {

inline constexpr uint64_t kGiB = 1 << 30;

// Of a Qwen3.5.
struct Shape {
  uint32_t layers, width, heads, value_heads;
  uint32_t experts;  // zero for a dense model
  uint32_t ffn_width;
  WeightType type = WeightType::kQ4_K;
  uint32_t vocabulary = 248320;
  bool tied = false;
  bool mtp = false;
};

inline constexpr Shape k2B{24, 2048, 8, 16, 0, 6144, WeightType::kQ4_K, 248320, true};
inline constexpr Shape k35B{40, 2048, 16, 32, 256, 512};
inline constexpr Shape k99B{48, 3072, 32, 64, 205, 1024, WeightType::kQ8_0};
inline constexpr Shape k122B{48, 3072, 32, 64, 256, 1024};
inline constexpr Shape kBenchMoe{8, 2048, 16, 32, 256, 512, WeightType::kQ4_K, 49664};

ModelLayout layout_of(const Shape& shape);
ModelLayout with_mtp_head(Shape shape);
// With the shapes of GLM-4.5, which has 92 layers, of which the first 3 have no experts.
ModelLayout glm_layout(uint32_t layers = 92, uint32_t dense_layers = 3);
uint64_t file_bytes(const ModelLayout& layout);

inline constexpr Link kLoopback{100e-6, 1e9};
inline constexpr Link kGigabit{500e-6, 120e6};

// Compute is in a CPU's proportion to the bandwidth.
WorkerDescription cpu(uint64_t memory_bytes, double bytes_per_second = 12e9, Link link = kLoopback);
WorkerDescription gpu(uint64_t memory_bytes, double bytes_per_second = 200e9,
                      Link link = {200e-6, 1.2e9});

// Plans, and checks that each layer and expert is in just one place and that every worker has room.
Plan checked_plan(const ModelLayout& layout, const std::vector<WorkerDescription>& workers,
                  const PlanOptions& options = {});

}  // namespace shoal::testing
