#include "engine/sampling/logit_bias.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shoal {

LogitBiases::LogitBiases(std::vector<LogitBias> entries) {
  if (entries.empty()) return;
  if (!std::ranges::is_sorted(entries, {}, &LogitBias::token)) {
    std::ranges::stable_sort(entries, {}, &LogitBias::token);
  }
  float highest = entries[0].bias;
  for (const LogitBias& entry : entries) {
    if (entry.bias > highest || std::isnan(entry.bias)) highest = entry.bias;
  }
  entries.shrink_to_fit();
  list_ = std::make_shared<const List>(List{std::move(entries), highest});
}

void LogitBiases::add(LogitBias entry) {
  std::vector<LogitBias> longer(entries().begin(), entries().end());
  longer.insert(std::ranges::upper_bound(longer, entry.token, {}, &LogitBias::token), entry);
  *this = LogitBiases(std::move(longer));
}

bool LogitBiases::operator==(const LogitBiases& other) const {
  return std::ranges::equal(entries(), other.entries());
}

}  // namespace shoal
