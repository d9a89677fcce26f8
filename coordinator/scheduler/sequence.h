#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "coordinator/scheduler/drafter.h"
#include "coordinator/scheduler/generation.h"
#include "coordinator/scheduler/prefix_cache.h"
#include "coordinator/scheduler/suspicion.h"

namespace shoal {

// A live request, as the scheduler keeps it.
struct Sequence {
  RequestId id = 0;
  GenerationRequest request;  // without its prompt
  std::vector<Token> tokens;  // the prompt, then the answer so far
  uint32_t prompt_tokens = 0;
  bool started = false;
  uint32_t preemptions = 0;
  uint32_t context = 0;  // that it may use, once the workers can give it
  Suspicion suspicion;
  uint64_t last_step = 0;

  // If it is constrained: for its next token, and then for the one after each guess. Empty while
  // they are awaited.
  std::vector<TokenMask> masks;
  uint32_t matched = 0;  // tokens that its matcher has been told of, with the prompt

  std::unique_ptr<Drafter> drafter;  // null if it does not speculate
  uint32_t unreported_guesses = 0;

  // While it runs.
  uint32_t slot = 0;
  PrefixCache::Lease lease;
  uint32_t reused = 0;   // tokens that it found computed
  uint32_t sent = 0;     // tokens that the workers have been given; past `length()`, guesses
  uint32_t settled = 0;  // those of them that the slot can no longer undo
  // Other requests wait for the cache to have so many of its tokens: the most, and the fewest.
  uint32_t awaited = 0;
  uint32_t first_awaited = UINT32_MAX;
  std::map<uint32_t, SnapshotUse> planned_snapshots;  // by position, all beyond `sent`

  uint32_t length() const { return static_cast<uint32_t>(tokens.size()); }
  // Where its own cap or its context ends it. A prompt always yields one token.
  uint32_t full_length() const {
    const uint64_t wanted = uint64_t{prompt_tokens} + std::max(request.max_tokens, 1U);
    return static_cast<uint32_t>(std::min<uint64_t>(wanted, context));
  }
  // Whether a step in flight will bring its next token.
  bool sampling() const { return sent >= length(); }
  uint32_t unsent() const { return sampling() ? 0 : length() - sent; }
  // The tokens to go until someone's wait is over.
  uint32_t due() const { return awaited > sent ? awaited - sent : unsent(); }
  bool lacks_page() const { return lease.pages.size() * kPageTokens < tokens.size(); }
  bool lacks_mask() const { return request.constraint && masks.empty(); }
  // The first unsent token whose logits are wanted. `score_from` advances as they are reported.
  uint32_t first_output() const {
    return std::max(sent, std::min(request.score_from, length() - 1));
  }

  Token token_or_guess(uint32_t position) const {
    return position < length() ? tokens[position] : drafter->guess(tokens, position - length());
  }
};

using Sequences = std::map<RequestId, Sequence>;  // eldest first

}  // namespace shoal
