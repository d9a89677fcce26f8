// The constants of the GGUF container, version 3. All numbers are little-endian.
#pragma once

#include <cstdint>
#include <string_view>

namespace shoal::gguf {

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr uint32_t kVersion = 3;
inline constexpr uint32_t kDefaultAlignment = 32;
inline constexpr uint32_t kMaxDimensions = 4;

enum class ValueType : uint32_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64,
};

// Low enough that no size in bytes overflows.
inline constexpr uint64_t kMaxTensorValues = uint64_t{1} << 48;

}  // namespace shoal::gguf
