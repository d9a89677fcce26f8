#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/ops/capacity.h"
#include "engine/ops/parameters.h"

namespace shoal {

// Asks for a sequence's recurrent state to be kept as it passes a position.
struct SnapshotPoint {
  uint32_t position = 0;  // how many tokens the state has seen
  uint32_t snapshot = 0;

  bool operator==(const SnapshotPoint&) const = default;
};

// Consecutive tokens of one sequence.
//
// A recurrent state cannot be cut back, so drafts stay out of it. A slot holds the state after the
// sequence's *settled* tokens, and a log of those that follow. The next segment may start anywhere
// from `settled()` to `end()`, which undoes the tokens from there on.
struct Segment {
  uint32_t slot = 0;      // holds the recurrent state, which position zero starts afresh
  uint32_t position = 0;  // of the first token
  uint32_t length = 0;
  uint32_t outputs = 0;  // how many of the last tokens yield logits
  // KV pages for positions [0, end() + drafts): page i holds those from i * kPageTokens. Segments
  // may share the pages that they only read.
  std::vector<uint32_t> pages;
  // The tokens before `position` that the slot has only logged: `position`, less the `settled()`
  // of the slot's last segment. Zero after a restore.
  uint32_t logged = 0;
  // How many of the tokens before `end()` stay unsettled, logged ones included. Once an output
  // draws another token than the undoable one that follows it, the segment's later outputs are
  // not drawn. Neither are those of a step that only goes on from such a wrong guess. That step's
  // rows are not computed, so the next segment must undo them all.
  uint32_t undoable = 0;
  // How many guesses the last stage should give, to follow the last output that is drawn.
  uint32_t drafts = 0;
  // In ascending order, after `position` and up to `end()`.
  std::vector<SnapshotPoint> snapshots;
  // Whether the slot's earlier segments were of another sequence.
  bool first_in_slot = false;
  // For an encoder that reads a pair of texts: how many tokens the first has. Otherwise zero.
  uint32_t first_part = 0;

  uint32_t end() const { return position + length; }
  uint32_t settled() const { return end() - undoable; }
  bool operator==(const Segment&) const = default;
};

// A copy that every stage makes within its own caches. A snapshot holds all that a sequence needs
// to go on from a position, apart from its pages, and the guesser's part of both is included.
struct CacheCommand {
  enum class Kind : uint8_t {
    kCopyPage,  // from a page to a page
    kSave,      // from a slot to a snapshot
    kRestore,   // from a snapshot to a slot
  };

  Kind kind = Kind::kCopyPage;
  uint32_t from = 0;
  uint32_t to = 0;
  // Of the state that is saved or restored. For a save, the `settled()` of the slot's last segment.
  uint32_t position = 0;

  bool operator==(const CacheCommand&) const = default;
};

// The ragged input of one step. Each token is a row, in the segments' order.
struct Batch {
  std::vector<Token> tokens;
  std::vector<Segment> segments;       // no two with the same slot, or with the same snapshot
  std::vector<CacheCommand> commands;  // carried out in order, before the segments
  uint32_t draft_vocabulary = 0;       // guesses are of the first so many tokens; zero for all
  // For a batch of one segment. If its draw is not the guess that stood, the stream is waiting for
  // that token and for only so many of the new guesses.
  std::optional<uint32_t> urgent_guesses;
  // For a batch of one row that asks for one guess. The MTP head may take the guess that stands
  // after that row to be right, and make its next in the model's own reading of the output matrix.
  // That guess is then of the whole vocabulary.
  bool guesses_ahead = false;

  uint32_t rows() const { return static_cast<uint32_t>(tokens.size()); }
  uint32_t outputs() const;
  // As against a step of streams, where every row yields logits.
  bool is_mostly_prompts() const { return 2 * outputs() <= rows(); }
  bool operator==(const Batch&) const = default;
};

// Throws unless every count, token, slot, page and snapshot is in range.
void validate(const Batch& batch, const Capacity& capacity, uint32_t vocabulary);

}  // namespace shoal
