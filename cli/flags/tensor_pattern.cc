#include "cli/flags/tensor_pattern.h"

#include <regex>

#include "engine/base/error.h"

namespace shoal::cli {

TensorPattern compile_tensor_pattern(const std::string& expression) {
  // llama.cpp loads no longer name, and std::regex recurses on each letter.
  constexpr size_t kLongestName = 64;
  try {
    return [compiled = std::regex(expression)](const std::string& tensor) {
      return tensor.size() <= kLongestName && std::regex_search(tensor, compiled);
    };
  } catch (const std::regex_error& error) {
    fail("'", expression, "' is not a regular expression: ", error.what());
  }
}

}  // namespace shoal::cli
