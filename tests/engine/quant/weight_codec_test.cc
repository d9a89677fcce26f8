// `decode` and `encode` against the `gguf` Python package, bit for bit.
#include <algorithm>
#include <array>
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

std::vector<WeightType> types_of_the_package() {
  std::vector<WeightType> types(supported_types().begin(), supported_types().end());
  std::erase(types, WeightType::kQ2_0);
  return types;
}

INSTANTIATE_TEST_SUITE_P(Types, Decode, ::testing::ValuesIn(types_of_the_package()), type_name);

// The package lacks this type. The values are those of ggml's dequantize_row_q2_0.
TEST(DecodeQ2, EqualsGgml) {
  const auto block = std::to_array<uint8_t>({0x00, 0xb8, 0xe4, 0x1b, 0x00, 0xff, 0x55, 0xaa, 0x39,
                                             0xc6, 0x72, 0x8d, 0x01, 0x40, 0x93, 0x6c, 0xb1, 0x2e});
  std::vector<float> values(BlockQ2_0::kValues);
  decode(WeightType::kQ2_0, std::as_bytes(std::span(block)), values);
  EXPECT_EQ(values, std::vector<float>(
                        {0.5,  0,   -0.5, -1,  -1,  -0.5, 0,    0.5,  0.5,  0.5,  0.5,  0.5, -1,
                         -1,   -1,  -1,   0,   0,   0,    0,    -0.5, -0.5, -0.5, -0.5, 0,   -0.5,
                         -1,   0.5, -0.5, 0,   0.5, -1,   -0.5, 0.5,  -1,   0,    0,    -1,  0.5,
                         -0.5, 0,   0.5,  0.5, 0.5, 0.5,  0.5,  0.5,  0,    -1,   0.5,  0,   -0.5,
                         0.5,  -1,  -0.5, 0,   0,   0.5,  -1,   -0.5, -0.5, -1,   -0.5, 0.5}));
}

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
