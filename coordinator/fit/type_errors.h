// How far each type would move what a matrix gives, as a share of its mean square.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "coordinator/convert/float_arrays.h"
#include "coordinator/fit/model.h"

namespace shoal::fit {

// What one tensor's inputs are like, with a row for each of its matrices. Every input counts alike
// here, since a few tokens have such huge ones that they would be all that was seen.
struct InputProfile {
  // A product rounds its input in blocks as long as its weights' own. One large value then costs
  // its neighbours their precision, which can outweigh the weights' error.
  static constexpr std::array<size_t, 2> kBlockSizes = {32, 256};

  hub::FloatArray squares;
  std::array<hub::FloatArray, kBlockSizes.size()> lost_to_rounding;
};

// The types that a tensor may have: its own, and then any that are smaller.
Types types_for(const hub::SourceTensor& tensor);

// The type that trials round it to. It has one if it has a choice that trials can see.
std::optional<WeightType> coarse_type(const hub::SourceTensor& tensor);

// One for each of `types_for`, and last the error that a trial makes.
using TypeErrors = std::vector<float>;

// From a sample of its rows. Without a profile, it goes by the tensor's importance, if it has any.
TypeErrors errors_of(const hub::SourceTensor& tensor, const InputProfile* profile,
                     unsigned threads);

}  // namespace shoal::fit
