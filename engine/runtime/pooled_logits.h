#pragma once

#include <span>
#include <vector>

#include "engine/runtime/forward.h"

namespace shoal {

// A step's logits, put together from the partners' parts of the output head in one exchange. Only
// what the draws depend on crosses the link. Owns only scratch space.
class PooledLogits {
 public:
  // What a draw needs of its row.
  struct Need {
    uint32_t likeliest = 0;    // zero for the whole row
    std::vector<Token> named;  // besides those
    bool sum = false;
  };

  // Every partner must call with the same needs. Throws an Error for a malformed message.
  void exchange(const Forward& forward, std::span<const Need> needs);

  // These are valid until the next call of any function, here or of the partners.
  std::span<const float> whole_row(size_t row);
  // The likeliest and the named are among these, and `sum` is as in `Shortlists`.
  std::span<TokenLogit> shortlist(size_t row, float& sum);

 private:
  void summarise(std::span<const float> logits, Range tokens, const Need& need);
  void find_parts(std::span<const float> message, size_t rows);

  uint32_t vocabulary_ = 0;
  std::vector<float> logits_, message_;
  std::vector<TokenLogprob> likeliest_;
  std::vector<TokenLogit> entries_;
  std::vector<std::vector<std::span<const float>>> parts_;  // by row and then by partner
};

}  // namespace shoal
