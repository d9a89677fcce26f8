// An importance matrix: how large the inputs were that each column of each matrix met on some text.
// The files are llama-imatrix's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "coordinator/convert/float_arrays.h"
#include "coordinator/convert/source_tensor.h"

namespace shoal::hub {

// Of one tensor, with a row or an entry for each of its matrices, such as a layer's experts.
struct Importance {
  FloatArray squares;         // summed over the inputs
  std::vector<float> counts;  // of those
  // Only for the last matrices of routed experts, and only in Shoal's files: the sum of the
  // router's weight times the length of the expert's result. Divided by the count, it is REAP's
  // score.
  std::vector<float> saliency;
};

struct ImportanceMatrix {
  std::map<std::string, Importance, std::less<>> tensors;
  std::filesystem::path path;  // that it was read from, if any
  std::string text_name;
  uint32_t chunks = 0;
  uint32_t chunk_tokens = 0;

  // In either of llama.cpp's formats. Throws an Error that says what is wrong with the file.
  static ImportanceMatrix read(const std::filesystem::path& path);
  // In GGUF. The file appears whole or not at all.
  void write(const std::filesystem::path& to, mode_t permissions) const;

  // As that file's tensors. `add` passes over arrays of other kinds.
  FloatArrays arrays() const;
  void add(FloatArrays arrays);

  // Throws an Error if it has none of the model's matrices, or has one in another shape.
  void refuse_if_foreign(std::span<const SourceTensor> model) const;
  // Sets the `importance` of those that it has. They keep a copy.
  void weigh(std::span<SourceTensor> model) const;
};

}  // namespace shoal::hub
