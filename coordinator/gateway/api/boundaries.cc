#include "coordinator/gateway/api/boundaries.h"

#include <algorithm>
#include <optional>

namespace shoal::gateway {

std::vector<Boundary> find_boundaries(std::span<const Token> prompt, const Tokenizer& tokenizer,
                                      const Dialect& dialect) {
  // Before this come only BOS and the first message's own opening.
  constexpr uint32_t kFirstPosition = 3;
  std::optional<Token> first_thought = tokenizer.find_special(dialect.thinking.open);
  std::vector<Boundary> boundaries;
  for (uint32_t position = kFirstPosition; position <= prompt.size(); ++position) {
    const Token before = prompt[position - 1];
    if (before == first_thought) {
      if (!boundaries.empty()) boundaries.back().landmark = true;
      first_thought.reset();
    } else if (position < prompt.size() && tokenizer.is_control(before) &&
               !std::ranges::binary_search(tokenizer.end_tokens(), before)) {
      boundaries.push_back({position});
    }
  }
  if (!boundaries.empty()) boundaries.front().landmark = boundaries.back().landmark = true;
  return boundaries;
}

}  // namespace shoal::gateway
