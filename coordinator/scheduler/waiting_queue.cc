#include "coordinator/scheduler/waiting_queue.h"

#include <algorithm>
#include <utility>

namespace shoal {

std::optional<RequestId> WaitingQueue::eldest() const {
  std::optional<RequestId> eldest;
  for (const Sequences* sequences : {&fitting_, &outgrown_}) {
    if (!sequences->empty())
      eldest = std::min(sequences->begin()->first, eldest.value_or(UINT64_MAX));
  }
  return eldest;
}

std::vector<RequestId> WaitingQueue::outgrown(uint32_t least_length) const {
  std::vector<RequestId> ids;
  for (const auto& [id, sequence] : outgrown_) {
    if (sequence.length() >= least_length) ids.push_back(id);
  }
  return ids;
}

Sequence* WaitingQueue::find(RequestId id) {
  for (Sequences* sequences : {&fitting_, &outgrown_}) {
    if (const auto found = sequences->find(id); found != sequences->end()) return &found->second;
  }
  return nullptr;
}

// Inserting a node allocates nothing, so only the first change can fail.
void WaitingQueue::add(Sequences::node_type node) {
  const uint32_t length = node.mapped().length();
  lengths_.insert(length);
  if (length >= context_tokens_) {
    outgrown_.insert(std::move(node));
    return;
  }
  if (node.key() < next_) reconsider();
  fitting_.insert(std::move(node));
}

Sequences::node_type WaitingQueue::take(RequestId id) {
  Sequences::node_type node = fitting_.extract(id);
  if (node && id < next_) --passed_over_;
  if (node && id == next_) stopped_ = false;
  if (!node) node = outgrown_.extract(id);
  if (node) lengths_.erase(lengths_.find(node.mapped().length()));
  return node;
}

const Sequence* WaitingQueue::candidate() const {
  if (stopped_ || passed_over_ == kMostPassedOver) return nullptr;
  const auto next = fitting_.lower_bound(next_);
  return next != fitting_.end() ? &next->second : nullptr;
}

void WaitingQueue::pass_over(RequestId id) {
  next_ = id + 1;
  ++passed_over_;
}

void WaitingQueue::stop_at(RequestId id) {
  next_ = id;
  stopped_ = true;
}

void WaitingQueue::reconsider() {
  next_ = 0;
  passed_over_ = 0;
  stopped_ = false;
}

}  // namespace shoal
