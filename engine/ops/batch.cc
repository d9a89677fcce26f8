#include "engine/ops/batch.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"

namespace shoal {
namespace {

void check_index(const char* what, uint32_t index, uint32_t count) {
  if (index >= count) fail("a step names ", what, ' ', index, " of ", count);
}

void validate_drafts(const Capacity& capacity, const Segment& segment) {
  const uint32_t most = capacity.draft_tokens;
  if (segment.logged > std::min(most, segment.position)) {
    fail("a step claims ", segment.logged, " logged tokens before position ", segment.position,
         ", and a log holds ", most);
  }
  if (segment.undoable > std::min(most, segment.logged + segment.length)) {
    fail("a step leaves ", segment.undoable, " of ", segment.logged + segment.length,
         " tokens undoable, and a log holds ", most);
  }
  if (segment.drafts == 0) return;
  if (!capacity.has_guesser()) fail("a step asks for drafts, but what makes them is not loaded");
  if (segment.drafts > most) fail("a step asks for ", segment.drafts, " drafts, over ", most);
  if (segment.outputs == 0) fail("a step asks for drafts to follow no output");
}

void validate(const Capacity& capacity, const Segment& segment) {
  check_index("slot", segment.slot, capacity.slots);
  if (segment.length == 0 || segment.outputs > segment.length) {
    fail("a step asks for ", segment.outputs, " outputs from ", segment.length, " tokens");
  }
  const uint64_t end = uint64_t{segment.position} + segment.length + segment.drafts;
  if (std::min<uint64_t>(segment.pages.size(), capacity.pages) * kPageTokens < end) {
    fail("a step has too few pages for a sequence of ", end, " tokens");
  }
  for (const uint32_t page : segment.pages) check_index("page", page, capacity.pages);
  validate_drafts(capacity, segment);
  uint32_t passed = segment.position;
  for (const SnapshotPoint& point : segment.snapshots) {
    check_index("snapshot", point.snapshot, capacity.snapshots);
    if (point.position <= passed || point.position > segment.end()) {
      fail("a step asks for a snapshot at position ", point.position, ", outside ", passed + 1,
           " to ", segment.end());
    }
    passed = point.position;
  }
}

void validate(const Capacity& capacity, const CacheCommand& command) {
  if (command.kind == CacheCommand::Kind::kCopyPage) {
    check_index("page", std::max(command.from, command.to), capacity.pages);
    if (command.from == command.to) fail("a step copies page ", command.from, " to itself");
    return;
  }
  const bool saves = command.kind == CacheCommand::Kind::kSave;
  check_index("slot", saves ? command.from : command.to, capacity.slots);
  check_index("snapshot", saves ? command.to : command.from, capacity.snapshots);
}

void refuse_repeats(const char* what, std::vector<uint32_t> indices) {
  std::ranges::sort(indices);
  const auto repeat = std::ranges::adjacent_find(indices);
  if (repeat != indices.end()) fail("a step names ", what, ' ', *repeat, " twice");
}

}  // namespace

uint32_t Batch::outputs() const {
  uint32_t sum = 0;
  for (const Segment& segment : segments) sum += segment.outputs;
  return sum;
}

void validate(const Batch& batch, const Capacity& capacity, uint32_t vocabulary) {
  if (batch.tokens.empty() || batch.tokens.size() > capacity.step_tokens) {
    fail("a step has ", batch.tokens.size(), " tokens, outside 1 to ", capacity.step_tokens);
  }
  for (const Token token : batch.tokens) {
    if (token < 0 || static_cast<uint32_t>(token) >= vocabulary) {
      fail("token ", token, " is outside the vocabulary of ", vocabulary);
    }
  }
  if (batch.draft_vocabulary > vocabulary) {
    fail("a step asks for drafts from ", batch.draft_vocabulary, " tokens of ", vocabulary);
  }
  for (const CacheCommand& command : batch.commands) validate(capacity, command);
  uint64_t rows = 0;
  std::vector<uint32_t> slots;
  std::vector<uint32_t> snapshots;
  for (const Segment& segment : batch.segments) {
    validate(capacity, segment);
    slots.push_back(segment.slot);
    for (const SnapshotPoint& point : segment.snapshots) snapshots.push_back(point.snapshot);
    rows += segment.length;
  }
  refuse_repeats("slot", std::move(slots));
  refuse_repeats("snapshot", std::move(snapshots));
  if (rows != batch.rows())
    fail("a step's segments cover ", rows, " of its ", batch.rows(), " tokens");
  if (batch.outputs() > capacity.step_outputs) {
    fail("a step asks for ", batch.outputs(), " outputs, over the limit of ",
         capacity.step_outputs);
  }
}

}  // namespace shoal
