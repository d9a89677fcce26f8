#pragma once

#include <span>
#include <vector>

#include "coordinator/scheduler/generation.h"
#include "coordinator/text/dialects/dialect.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace shoal::gateway {

// Where a prompt's messages begin: after each control token that opens one, which in a chat only
// the template's spans can spell. Three are landmarks: the end of the system prompt, the start of
// the reply, and the first turn that still has its thinking, which the next question will drop.
std::vector<Boundary> find_boundaries(std::span<const Token> prompt, const Tokenizer& tokenizer,
                                      const Dialect& dialect);

}  // namespace shoal::gateway
