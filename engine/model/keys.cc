#include "engine/model/keys.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/base/error.h"
#include "engine/ops/parameters.h"

namespace shoal {

uint32_t Keys::count(std::string_view key, uint32_t most, std::optional<uint32_t> fallback) const {
  const int64_t value = fallback && !has(key) ? *fallback : integer(key);
  const int64_t least = fallback == 0U ? 0 : 1;
  if (value < least || value > most) {
    fail(name(key), " is ", value, ", outside ", least, " to ", most);
  }
  return static_cast<uint32_t>(value);
}

double Keys::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = fallback ? get_or(key, *fallback) : metadata_.get<double>(name(key));
  if (!std::isfinite(value) || value <= 0) fail(name(key), " is ", value, ", not above zero");
  return value;
}

uint32_t Keys::head_size(std::string_view key, std::optional<uint32_t> fallback) const {
  const uint32_t size = count(key, kMaxHeadSize, fallback);
  if (size == 0 || size % kHeadSizeMultiple != 0) {
    fail(name(key), " is ", size, ", and must be a multiple of ", kHeadSizeMultiple);
  }
  return size;
}

int64_t Keys::integer(std::string_view key) const {
  if (!holds<std::vector<int64_t>>(key)) return metadata_.get<int64_t>(name(key));
  const auto& by_layer = metadata_.get<std::vector<int64_t>>(name(key));
  if (by_layer.empty() || std::ranges::min(by_layer) != std::ranges::max(by_layer)) {
    fail(name(key), " is not the same for every layer, which is not supported");
  }
  return by_layer.front();
}

}  // namespace shoal
