#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/model/config.h"

namespace shoal::check {

struct KernelSpeed {
  std::string name;
  double bytes_per_second = 0;  // of weights, cache or state
};

// Times the kernels that bound a decode step, with a model's shapes. Each goes through about
// `bytes` of memory, which should be several times the device's cache.
std::vector<KernelSpeed> time_kernels(Backend& backend, const ModelConfig& config,
                                      std::span<const WeightType> types, uint64_t bytes);

}  // namespace shoal::check
