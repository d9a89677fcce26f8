// The input is an importance matrix, in either of llama-imatrix's formats.

#include <algorithm>
#include <cmath>
#include <vector>

#include "coordinator/convert/importance.h"
#include "tests/fuzz/target.h"
#include "tests/support/support.h"

namespace shoal::fuzz {
namespace {

// The seeds are of this model: a plain matrix, and a stack of three.
std::vector<hub::SourceTensor> small_model() {
  return {{.shape = {4, 2, 1, 1}, .name = "blk.0.attn_q.weight"},
          {.shape = {4, 2, 3, 1}, .name = "blk.0.ffn_down_exps.weight"}};
}

bool check(std::string_view input) {
  const testing::TempDir folder;
  const std::filesystem::path path = folder.path() / "imatrix";
  testing::write_file(path, input);
  std::vector<hub::SourceTensor> model = small_model();
  const bool is_accepted = accepts([&] {
    const hub::ImportanceMatrix matrix = hub::ImportanceMatrix::read(path);
    matrix.refuse_if_foreign(model);
    matrix.weigh(model);
  });
  for (const hub::SourceTensor& tensor : model) {
    for (uint64_t row = 0; tensor.importance && row < tensor.rows(); ++row) {
      const std::span<const float> weights = tensor.importance(row);
      expect(weights.size() == tensor.shape[0], "each column has a weight");
      expect(
          std::ranges::all_of(weights, [](float each) { return std::isfinite(each) && each >= 0; }),
          "weights are finite and not negative");
    }
  }
  return is_accepted;
}

}  // namespace

const Target kTarget = {"imatrix", 2000, check};

}  // namespace shoal::fuzz
