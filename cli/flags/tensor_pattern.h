#pragma once

#include <functional>
#include <string>

namespace shoal::cli {

using TensorPattern = std::function<bool(const std::string& tensor)>;

// Matches the names in which the regular expression is found. Throws an Error if it is none.
TensorPattern compile_tensor_pattern(const std::string& expression);

}  // namespace shoal::cli
