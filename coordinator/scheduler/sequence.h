#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "coordinator/scheduler/drafter.h"
#include "coordinator/scheduler/generation.h"
#include "coordinator/scheduler/prefix_cache.h"
#include "coordinator/scheduler/sequence_progress.h"
#include "coordinator/scheduler/suspicion.h"

namespace shoal {

// A live request, as the scheduler keeps it. `Admission` owns it, and lends it to the other parts.
struct Sequence {
  RequestId id = 0;
  GenerationRequest request;  // without its prompt
  std::vector<Token> tokens;  // the prompt, then the answer so far
  uint32_t prompt_tokens = 0;
  bool started = false;
  uint32_t context = 0;  // that it may use, once the workers can give it
  Suspicion suspicion;
  SequenceProgress progress;

  // If it is constrained: for its next token, and then for the one after each guess. Empty while
  // they are awaited.
  std::vector<TokenMask> masks;
  uint32_t matched = 0;  // tokens that its matcher has been told of, with the prompt

  std::unique_ptr<Drafter> drafter;  // null if it does not speculate
  uint32_t unreported_guesses = 0;

  // Only `CacheManager` changes these, which mean something while the sequence holds a slot.
  uint32_t slot = 0;
  PrefixCache::Lease lease;
  uint32_t reused = 0;                                // tokens that it found computed
  std::map<uint32_t, SnapshotUse> planned_snapshots;  // by position, all beyond the tokens sent

  // Only `Admission` changes these.
  uint32_t preemptions = 0;
  // Other requests wait for the cache to have so many of its tokens: the most, and the fewest.
  uint32_t awaited = 0;
  uint32_t first_awaited = UINT32_MAX;

  uint32_t length() const { return static_cast<uint32_t>(tokens.size()); }
  // Where its own cap or its context ends it. A prompt always yields one token.
  uint32_t full_length() const {
    const uint64_t wanted = uint64_t{prompt_tokens} + std::max(request.max_tokens, 1U);
    return static_cast<uint32_t>(std::min<uint64_t>(wanted, context));
  }
  // How far it can go in an epoch that has this context.
  uint32_t final_length(uint32_t context_tokens) const {
    return std::min(full_length(), context_tokens);
  }
  bool has_outgrown(uint32_t context_tokens) const { return length() >= context_tokens; }

  uint32_t sent() const { return progress.sent(); }
  // Whether a step in flight will bring its next token.
  bool sampling() const { return sent() >= length(); }
  uint32_t unsent() const { return sampling() ? 0 : length() - sent(); }
  uint32_t guesses_in_flight() const { return sampling() ? sent() - length() : 0; }
  // The tokens to go until someone's wait is over.
  uint32_t due() const { return awaited > sent() ? awaited - sent() : unsent(); }
  // How many tokens its pages can hold.
  uint32_t room() const { return static_cast<uint32_t>(lease.pages.size()) * kPageTokens; }
  bool lacks_page() const { return room() < length(); }
  bool lacks_mask() const { return request.constraint && masks.empty(); }
  // Masks are made for a token and its guesses at once, so with a constraint those come together.
  bool takes_late_guesses() const { return drafter && !request.constraint; }
  // The first unsent token whose logits are wanted. `score_from` advances as they are reported.
  uint32_t first_output() const {
    return std::max(sent(), std::min(request.score_from, length() - 1));
  }
  // Those that it could take from the prefix cache, which has no logits.
  std::span<const Token> reusable_tokens() const { return std::span(tokens).first(first_output()); }

  Token token_or_guess(uint32_t position) const {
    return position < length() ? tokens[position] : drafter->guesses()[position - length()];
  }
};

using Sequences = std::map<RequestId, Sequence>;  // eldest first

}  // namespace shoal
