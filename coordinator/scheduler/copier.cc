#include "coordinator/scheduler/copier.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace shoal {
namespace {

constexpr uint32_t kLongestMatch = 64;
constexpr uint32_t kMostCandidates = 64;

}  // namespace

bool Copier::observe(std::span<const Token> tokens) {
  const bool right = matched_ != 0 && tokens.back() == tokens[tokens.size() - 1 - distance_];
  index(tokens);
  if (right) {
    ++matched_;
  } else {
    search(tokens);
  }
  return right;
}

void Copier::index(std::span<const Token> tokens) {
  if (latest_.size() < tokens.size()) {
    latest_.assign(std::bit_ceil(2 * tokens.size()), 0);
    earlier_.clear();
  }
  for (size_t end = earlier_.size(); end <= tokens.size(); ++end) {
    earlier_.push_back(0);
    if (end < least_match_) continue;
    uint64_t hash = 0;
    for (const Token token : tokens.subspan(end - least_match_, least_match_)) {
      hash = (hash + token) * 0x9e3779b97f4a7c15;
    }
    earlier_[end] =
        std::exchange(latest_[(hash >> 32) & (latest_.size() - 1)], static_cast<uint32_t>(end));
  }
}

// Of equal matches it takes the latest.
void Copier::search(std::span<const Token> tokens) {
  const auto size = static_cast<uint32_t>(tokens.size());
  matched_ = 0;
  uint32_t end = earlier_[size];
  for (uint32_t tries = 0; end != 0 && tries < kMostCandidates; ++tries, end = earlier_[end]) {
    const uint32_t most = std::min(end, std::max(kLongestMatch, least_match_));
    uint32_t length = 0;
    while (length < most && tokens[end - 1 - length] == tokens[size - 1 - length]) ++length;
    if (length < least_match_ || length <= matched_) continue;
    matched_ = length;
    distance_ = size - end;
  }
}

}  // namespace shoal
