// `decode` and `encode` against the `gguf` Python package, bit for bit.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "engine/quant/blocks.h"
#include "engine/quant/encode/encode.h"
#include "tests/support/models.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

struct Case {
  std::vector<std::byte> blocks;
  std::vector<float> values;
};

template <typename T>
std::vector<T> read_array(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  if (bytes.empty()) fail(path.string(), " is empty");
  std::vector<T> items(bytes.size() / sizeof(T));
  std::memcpy(items.data(), bytes.data(), items.size() * sizeof(T));
  return items;
}

Case make_case(const std::string& direction, WeightType type) {
  const TempDir folder;
  run_python("tests.models.codec_cases",
             {direction, std::string(type_info(type).name), folder.path()});
  return {read_array<std::byte>(folder.path() / "blocks"),
          read_array<float>(folder.path() / "values")};
}

std::string type_name(const ::testing::TestParamInfo<WeightType>& info) {
  return std::string(type_info(info.param).name);
}

class Decode : public ::testing::TestWithParam<WeightType> {};

TEST_P(Decode, EqualsTheGgufPackage) {
  const Case expected = make_case("decode", GetParam());
  std::vector<float> values(expected.values.size());
  decode(GetParam(), expected.blocks, values);
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i]) && std::isnan(expected.values[i])) continue;
    ASSERT_EQ(std::bit_cast<uint32_t>(values[i]), std::bit_cast<uint32_t>(expected.values[i]))
        << "value " << i << " is " << values[i] << ", not " << expected.values[i];
  }
}

INSTANTIATE_TEST_SUITE_P(Types, Decode, ::testing::ValuesIn(SupportedBlocks::kTypes), type_name);

class Encode : public ::testing::TestWithParam<WeightType> {};

TEST_P(Encode, EqualsTheGgufPackage) {
  const Case expected = make_case("encode", GetParam());
  std::vector<std::byte> blocks(expected.blocks.size());
  encode(GetParam(), expected.values, blocks);
  const auto difference = std::ranges::mismatch(blocks, expected.blocks).in1;
  EXPECT_EQ(difference - blocks.begin(), std::ssize(blocks)) << "the first byte that differs";
}

INSTANTIATE_TEST_SUITE_P(Types, Encode, ::testing::Values(WeightType::kF16, WeightType::kQ8_0),
                         type_name);

}  // namespace
}  // namespace shoal::testing
