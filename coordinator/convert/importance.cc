#include "coordinator/convert/importance.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>

#include "engine/base/error.h"

namespace shoal::hub {
namespace {

constexpr std::string_view kSquaresEnding = ".in_sum2";
constexpr std::string_view kCountsEnding = ".counts";
constexpr std::string_view kSaliencyEnding = ".saliency";

// The older format is a count of entries. Each is a name, a number of calls, and the mean squares
// of all a tensor's matrices times that number.
class OlderFile {
 public:
  explicit OlderFile(std::span<const std::byte> bytes) : left_(bytes) {}

  FloatArrays arrays() {
    FloatArrays all;
    for (uint32_t entries = number(); entries != 0; --entries) {
      const std::span<const std::byte> letters = take(number());
      const std::string name(reinterpret_cast<const char*>(letters.data()), letters.size());
      all[concat(name, kCountsEnding)] = {1, {static_cast<float>(std::max(number(), 1U))}};
      const std::span<const std::byte> stored = take(sizeof(float) * number());
      if (stored.empty()) refuse();
      FloatArray& squares = all[concat(name, kSquaresEnding)];
      squares.columns = stored.size() / sizeof(float);
      squares.values.resize(squares.columns);
      decode(WeightType::kF32, stored, squares.values);
    }
    return all;
  }

 private:
  [[noreturn]] static void refuse() {
    fail("it is in neither of llama-imatrix's formats, or cut short");
  }

  std::span<const std::byte> take(uint64_t count) {
    if (count > left_.size()) refuse();
    return std::exchange(left_, left_.subspan(count)).first(count);
  }

  uint32_t number() {
    uint32_t value = 0;
    std::memcpy(&value, take(sizeof(value)).data(), sizeof(value));
    return value;
  }

  std::span<const std::byte> left_;
};

FloatArrays arrays_in(const std::filesystem::path& path) {
  const MappedFile mapping(path);
  const std::string_view bytes(reinterpret_cast<const char*>(mapping.bytes().data()),
                               mapping.bytes().size());
  if (!bytes.starts_with(gguf::kMagic)) return OlderFile(mapping.bytes()).arrays();
  const gguf::File file(path);
  if (file.metadata().get_or<std::string_view>("general.type", "") != "imatrix") {
    fail("it is a GGUF file of another kind");
  }
  return arrays_of(file);
}

// A text reaches some experts seldom or never, and leaves some columns all but silent that another
// text would not. So each matrix borrows a few inputs' worth from its tensor's mean, and each
// column a little from its matrix's median.
FloatArray steadied(const Importance& importance, uint64_t columns) {
  constexpr double kBorrowedInputs = 16;
  constexpr float kPartOfMedian = 0.1F;
  FloatArray all{columns, importance.squares.values};
  const double counted = std::accumulate(importance.counts.begin(), importance.counts.end(), 0.0);
  // The older format counts calls of some hundred tokens, and all of a tensor's matrices as one.
  const bool counts_each = importance.counts.size() == all.rows();
  const double inputs =
      counts_each ? counted : 16 * kBorrowedInputs * static_cast<double>(all.rows());
  for (uint64_t matrix = 0; !counts_each && matrix < all.rows(); ++matrix) {
    // It gives an expert that was never reached a mean of one, which would drown the others'.
    const std::span<float> row = all.row(matrix);
    if (std::cmp_equal(std::ranges::count(row, importance.counts.front()), columns))
      std::ranges::fill(row, 0);
  }
  std::vector<double> sums(columns);
  for (size_t i = 0; i < all.values.size(); ++i) sums[i % columns] += all.values[i];
  const double share = kBorrowedInputs / std::max(inputs, kBorrowedInputs);
  for (uint64_t matrix = 0; matrix < all.rows(); ++matrix) {
    const std::span<float> row = all.row(matrix);
    // Divided, so that this stays finite even if every matrix's sums are near a float's limit.
    const auto divisor = static_cast<double>(std::bit_ceil(2 * (all.rows() + 1)));
    for (size_t i = 0; i < columns; ++i)
      row[i] = static_cast<float>((row[i] + share * sums[i]) / divisor);
    std::vector<float> sorted(row.begin(), row.end());
    const auto median = sorted.begin() + std::ssize(sorted) / 2;
    std::ranges::nth_element(sorted, median);
    for (float& value : row) value += kPartOfMedian * *median;
  }
  return all;
}

}  // namespace

ImportanceMatrix ImportanceMatrix::read(const std::filesystem::path& path) {
  ImportanceMatrix matrix;
  matrix.path = path;
  try {
    matrix.add(arrays_in(path));
    if (matrix.tensors.empty()) fail("it is empty");
  } catch (const Error& error) {
    fail("cannot use the importance matrix ", path.string(), ": ", error.what());
  }
  return matrix;
}

void ImportanceMatrix::write(const std::filesystem::path& to, mode_t permissions) const {
  gguf::Writer out;
  out.add_key("general.type", std::string("imatrix"));
  out.add_key("imatrix.datasets", std::vector{text_name});
  out.add_key("imatrix.chunk_count", chunks);
  out.add_key("imatrix.chunk_size", chunk_tokens);
  const FloatArrays all = arrays();
  add_arrays(all, out);
  out.write(to, 1, [](uint64_t, uint64_t) {}, permissions);
}

FloatArrays ImportanceMatrix::arrays() const {
  FloatArrays all;
  for (const auto& [name, each] : tensors) {
    all[concat(name, kSquaresEnding)] = each.squares;
    all[concat(name, kCountsEnding)] = {1, each.counts};
    all[concat(name, kSaliencyEnding)] = {1, each.saliency};
  }
  return all;
}

void ImportanceMatrix::add(FloatArrays arrays) {
  const auto take = [&](const std::string& name) {
    const auto found = arrays.find(name);
    if (found == arrays.end()) return FloatArray{};
    const auto is_sound = [](float value) { return std::isfinite(value) && value >= 0; };
    if (!std::ranges::all_of(found->second.values, is_sound)) {
      fail(name, " has a value that is negative or not finite");
    }
    return std::move(found->second);
  };
  for (const auto& [key, unused] : arrays) {
    if (!key.ends_with(kSquaresEnding)) continue;
    const std::string name = key.substr(0, key.size() - kSquaresEnding.size());
    Importance& each = tensors[name];
    each.squares = take(key);
    each.counts = take(concat(name, kCountsEnding)).values;
    each.saliency = take(concat(name, kSaliencyEnding)).values;
    if (each.counts.size() != each.squares.rows() ||
        (!each.saliency.empty() && each.saliency.size() != each.counts.size())) {
      fail("the sums and the counts of ", name, " do not match");
    }
  }
}

void ImportanceMatrix::refuse_if_foreign(std::span<const SourceTensor> model) const {
  const auto refuse = [&](const auto&... cause) {
    fail("the importance matrix ", path.string(), " is of another model: ", cause...);
  };
  bool has_any = false;
  for (const SourceTensor& tensor : model) {
    const auto found = tensors.find(tensor.name);
    if (found == tensors.end()) continue;
    has_any = true;
    const FloatArray& squares = found->second.squares;
    const uint64_t columns = tensor.shape[0];
    // llama.cpp takes some plain matrices as stacks, and then has sums for each part, in one row.
    const uint64_t parts = squares.values.size() / columns;
    const bool has_whole_parts =
        squares.columns == columns || (squares.rows() == 1 && squares.columns % columns == 0);
    const bool may_be_stack = tensor.name.ends_with("attn_output_a.weight");
    if (has_whole_parts &&
        (parts == tensor.shape[2] || (may_be_stack && tensor.rows() % parts == 0)))
      continue;
    refuse("it has ", squares.values.size(), " sums for ", tensor.name, ", which calls for ",
           columns * tensor.shape[2]);
  }
  if (!has_any) refuse("the two have no matrix in common");
}

void ImportanceMatrix::weigh(std::span<SourceTensor> model) const {
  for (SourceTensor& tensor : model) {
    const auto found = tensors.find(tensor.name);
    if (found == tensors.end()) continue;
    const auto all = std::make_shared<const FloatArray>(steadied(found->second, tensor.shape[0]));
    tensor.importance = [all, rows_each = tensor.rows() / all->rows()](uint64_t row) {
      return all->row(row / rows_each);
    };
  }
}

}  // namespace shoal::hub
