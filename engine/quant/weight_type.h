// The tensor types of GGUF, and conversions between them and floats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace shoal {

// The values are GGUF's. A file may hold others, which `find_type` knows but nothing decodes.
enum class WeightType : uint32_t {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ4_1 = 3,
  kQ5_0 = 6,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kQ2_K = 10,
  kQ3_K = 11,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kIQ2_XXS = 16,
  kIQ2_XS = 17,
  kIQ3_XXS = 18,
  kIQ1_S = 19,
  kIQ4_NL = 20,
  kIQ3_S = 21,
  kIQ2_S = 22,
  kIQ4_XS = 23,
  kI32 = 26,  // only of tables that name experts
  kIQ1_M = 29,
  kBF16 = 30,
  kMXFP4 = 39,
  kQ2_0 = 42,
};

struct TypeInfo {
  WeightType type;
  std::string_view name;
  uint32_t block_values;
  uint32_t block_bytes;
};

std::optional<TypeInfo> find_type(uint32_t id);
TypeInfo type_info(WeightType type);

// The types that `decode` and every back end handle.
std::span<const WeightType> supported_types();
bool is_supported(WeightType type);

// The size of `values` weights, a whole number of blocks.
uint64_t encoded_size(WeightType type, uint64_t values);

// `blocks` must be `encoded_size(type, values.size())` long. It need not be aligned.
void decode(WeightType type, std::span<const std::byte> blocks, std::span<float> values);

}  // namespace shoal
