#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "coordinator/scheduler/sequence.h"

namespace shoal {

// Owns the sequences that hold no slot, and remembers how far admission has looked among them.
// Nothing that is done for each step walks the queue, so a long one costs the running requests
// nothing.
class WaitingQueue {
 public:
  // A sequence can be started only while fewer than this many before it must wait.
  static constexpr uint32_t kMostPassedOver = 128;

  // A sequence as long as `context_tokens` has outgrown it, and is never a candidate.
  explicit WaitingQueue(uint32_t context_tokens = 0) : context_tokens_(context_tokens) {}

  size_t size() const { return lengths_.size(); }
  uint32_t longest() const { return lengths_.empty() ? 0 : *lengths_.rbegin(); }
  std::optional<RequestId> eldest() const;
  std::vector<RequestId> outgrown(uint32_t least_length) const;
  // The caller must leave its tokens as they are.
  Sequence* find(RequestId id);

  // If it cannot allocate, it throws and the queue is as it was.
  void add(Sequences::node_type node);
  // Empty if there is no such sequence.
  Sequences::node_type take(RequestId id);

  // The eldest that admission has yet to judge, or null. Admission takes it or calls one of the two
  // below, and that verdict stands until `reconsider`.
  const Sequence* candidate() const;
  // It must wait, but those after it need not.
  void pass_over(RequestId id);
  // It must wait, and so must all after it.
  void stop_at(RequestId id);
  void reconsider();

 private:
  uint32_t context_tokens_;
  Sequences fitting_;
  Sequences outgrown_;
  std::multiset<uint32_t> lengths_;  // of both

  RequestId next_ = 0;        // all that fit and come before this have been passed over
  uint32_t passed_over_ = 0;  // how many those are
  bool stopped_ = false;      // at `next_`
};

}  // namespace shoal
