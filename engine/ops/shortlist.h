// The part of a row of logits that a draw can depend on.
#pragma once

#include <cstdint>

#include "engine/base/numbers.h"

namespace shoal {

inline constexpr uint32_t kLongestShortlist = 1024;

struct TokenLogit {
  Token token = 0;
  float logit = 0;
};

}  // namespace shoal
