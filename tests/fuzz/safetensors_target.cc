// The input is a checkpoint's files, each a line with its name, its bytes, and "\n--- ". A
// safetensors file that gives zero as its header's length gets that of its first line, so that
// most changes to the header reach the parser behind the length.

#include <algorithm>
#include <cstring>
#include <optional>

#include "coordinator/convert/convert.h"
#include "coordinator/convert/safetensors.h"
#include "engine/model/layout.h"
#include "tests/fuzz/target.h"
#include "tests/support/support.h"

namespace shoal::fuzz {
namespace {

namespace fs = std::filesystem;

std::string with_header_length(std::string file) {
  uint64_t length = 0;
  if (file.starts_with(std::string(sizeof(length), '\0'))) {
    length = std::min(file.find('\n'), file.size() - 1) + 1 - sizeof(length);
    std::memcpy(file.data(), &length, sizeof(length));
  }
  return file;
}

void unpack(std::string_view input, const fs::path& folder) {
  while (!input.empty()) {
    const std::string_view name = take_until(input, "\n");
    const std::string contents(take_until(input, "\n--- "));
    const bool is_name = name.size() < 100 && name.find('\0') == std::string_view::npos;
    if (!is_name || !hub::is_checkpoint_file(name)) continue;
    testing::write_file(folder / name, with_header_length(contents));
  }
}

void check_tensor(const hub::StoredTensor& tensor) {
  // Doubles do not wrap around.
  double bytes = type_info(tensor.type).block_bytes;
  for (const uint64_t extent : tensor.shape) bytes *= static_cast<double>(extent);
  const auto file_size = static_cast<double>(lseek(tensor.file->get(), 0, SEEK_END));
  expect(bytes > 0 && static_cast<double>(tensor.offset) + bytes <= file_size,
         "a tensor lies inside its file");
  std::vector<float> row(tensor.columns());
  tensor.read_row(tensor.rows() - 1, row);
}

bool check(std::string_view input) {
  const testing::TempDir folder;
  unpack(input, folder.path());
  hub::StoredTensors tensors;
  if (!accepts([&] { tensors = hub::open_safetensors(folder.path()); })) return false;
  for (const auto& [name, tensor] : tensors) check_tensor(tensor);
  if (!fs::exists(folder.path() / "config.json")) return true;

  const fs::path output = folder.path() / "converted.gguf";
  const bool converted = accepts([&] { hub::convert(folder.path(), output); });
  expect(fs::exists(output) == converted, "a conversion leaves a file only if it succeeds");
  if (converted) read_layout(gguf::File(output));
  return converted;
}

}  // namespace

const Target kTarget = {"safetensors", 600, check};

}  // namespace shoal::fuzz
