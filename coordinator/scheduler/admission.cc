// Who holds pages and slots. The eldest sequence is never preempted and the pool holds any one
// sequence, so the eldest always advances and every request gets its turn as the eldest. One that
// has outgrown the epoch's context is left out of this order until an epoch has room for it.
//
// A waiting sequence waits only for running ones: for their pages and slots, or for a prefix that
// one is computing. Whenever one of those leaves or reaches an awaited token, admission begins
// again from the eldest. So it may look only a bounded way down the queue, and only once.
#include <algorithm>
#include <iterator>

#include "coordinator/scheduler/scheduler.h"

namespace shoal {
namespace {

// A request starts only if it and those running can all grow this many tokens. Each preemption
// doubles that for its victim, which therefore cannot be recomputed more than a few times.
uint32_t horizon_after(uint32_t preemptions) {
  constexpr uint32_t kFirstHorizon = 2 * kPageTokens;
  constexpr uint32_t kMostDoublings = 24;
  return kFirstHorizon << std::min(preemptions, kMostDoublings);
}

}  // namespace

// The last token of a sequence is never cached.
uint64_t Scheduler::pages_wanted(const Sequence& sequence, uint32_t horizon) const {
  const uint64_t tokens =
      std::min<uint64_t>(uint64_t{sequence.length()} + horizon, final_length(sequence) - 1);
  return ceil_div<uint64_t>(tokens, kPageTokens);
}

// Those that run come before those that wait.
void Scheduler::allot() {
  grow();
  admit();
}

void Scheduler::admit() {
  while (!slots_.exhausted() && waiting_.candidate() != nullptr) {
    const Sequence& sequence = *waiting_.candidate();
    const PrefixCache::Match match = find_prefix(sequence);
    if (follows_another(sequence, match.reusable)) {
      waiting_.pass_over(sequence.id);
      continue;
    }
    const uint32_t horizon = horizon_after(sequence.preemptions);
    uint64_t needed =
        cache_.held_pages() + pages_wanted(sequence, horizon) - cache_.held_among(match);
    uint64_t for_juniors = 0;
    for (const auto& [id, other] : running_) {
      const uint64_t wanted =
          std::max<uint64_t>(pages_wanted(other, horizon), other.lease.pages.size());
      needed += wanted - other.lease.pages.size();
      if (id > sequence.id) for_juniors += wanted;
    }
    for (const auto& [id, other] : leaving_) for_juniors += other.lease.pages.size();
    // While it must wait for its elders anyway, smaller requests may pass it. Once only those
    // are in its way, no more may.
    const uint32_t pool = pipeline_.capacity.pages;
    if (needed > pool + for_juniors) {
      waiting_.pass_over(sequence.id);
    } else if (needed > pool) {
      waiting_.stop_at(sequence.id);
    } else {
      start(sequence.id, match);
    }
  }
}

void Scheduler::start(RequestId id, const PrefixCache::Match& match) {
  Sequence& sequence = running_.insert(waiting_.take(id)).position->second;
  sequence.slot = slots_.take();
  reuse_prefix(sequence, match);
  while (sequence.lacks_page()) cache_.add_page(sequence.lease);
  if (sequence.started) return;
  sequence.started = true;
  sequence.drafter = make_drafter(pipeline_);
  ask_for_masks(sequence);
  events_.push_back({sequence.id, {.started = true, .cached_tokens = match.reusable}});
}

// Gives a page to each sequence that has outgrown its own, at the expense of the youngest. That one
// itself just pauses, and so loses nothing if an elder ends before any needs its pages.
void Scheduler::grow() {
  for (auto& [id, sequence] : running_) {
    if (!sequence.lacks_page()) continue;
    while (!cache_.has_page() && !leaving_.empty()) dismiss(leaving_.begin());
    while (!cache_.has_page()) {
      const auto youngest = std::prev(running_.end());
      if (youngest->first == id) return;
      ++youngest->second.preemptions;
      ++preemptions_;
      suspend(youngest);
    }
    cache_.add_page(sequence.lease);
  }
}

void Scheduler::suspend(Sequences::iterator running) {
  release(running->second);
  waiting_.add(running_.extract(running));
}

void Scheduler::dismiss(Sequences::iterator leaving) {
  release(leaving->second);
  leaving_.erase(leaving);
}

// What it has computed stays in the prefix cache, but for its steps in flight.
void Scheduler::release(Sequence& sequence) {
  disregard_flight(sequence.id);
  save_last_state(sequence);
  cache_.close(sequence.lease);
  slots_.give_back(sequence.slot);
  sequence.sent = sequence.settled = sequence.awaited = 0;
  sequence.first_awaited = UINT32_MAX;
  sequence.planned_snapshots.clear();
  waiting_.reconsider();
}

}  // namespace shoal
