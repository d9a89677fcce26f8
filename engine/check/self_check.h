// Holding a device's kernels to the reference before trusting it with a model.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/model/config.h"

namespace shoal::check {

struct KernelCheck {
  std::string name;
  double error = 0;  // relative to the reference's result
  double tolerance = 0;

  bool passed() const { return error <= tolerance; }
};

using OpenBackend = std::function<std::unique_ptr<Backend>(bool matrix_cores)>;

struct CheckedBackend {
  std::unique_ptr<Backend> backend;
  std::vector<KernelCheck> checks;  // all passed
  // What failed on the matrix cores, if anything did: the back end then does without them.
  std::vector<KernelCheck> matrix_core_failures;
};

// Checks each kernel that a model with weights of these types needs, on small made-up inputs with
// the shapes of each of its distinct blocks. Throws an Error that names the kernels which fail even
// without matrix cores.
CheckedBackend open_checked(const OpenBackend& open, const ModelConfig& config,
                            std::span<const WeightType> types);

// The same for GPU `index` of `list_gpus()`.
CheckedBackend open_checked_gpu(unsigned index, const ModelConfig& config,
                                std::span<const WeightType> types);

}  // namespace shoal::check
