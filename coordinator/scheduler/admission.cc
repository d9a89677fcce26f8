// Who holds pages and slots. The eldest sequence is never preempted and the pool holds any one
// sequence, so the eldest always advances and every request gets its turn as the eldest.
#include <algorithm>
#include <iterator>
#include <ranges>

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

void Scheduler::admit() {
  if (!may_admit_) return;
  may_admit_ = false;
  for (auto next = waiting_.begin(); next != waiting_.end() && !slots_.exhausted();) {
    const auto candidate = next++;
    const uint32_t horizon = horizon_after(candidate->second.preemptions);
    uint64_t with_elders = pages_wanted(candidate->second, horizon);
    uint64_t for_juniors = 0;
    for (const auto& [id, other] : running_) {
      (id < candidate->first ? with_elders : for_juniors) += pages_wanted(other, horizon);
    }
    // While it must wait for its elders anyway, smaller requests may pass it. Once only those
    // are in its way, no more may.
    if (with_elders > pages_.size()) continue;
    if (with_elders + for_juniors > pages_.size()) break;
    start(candidate);
  }
}

void Scheduler::start(Sequences::iterator waiting) {
  Sequence& sequence = running_.insert(waiting_.extract(waiting)).position->second;
  sequence.slot = slots_.take();
  while (sequence.lacks_page()) sequence.pages.push_back(pages_.take());
  if (!sequence.started) events_.push_back({sequence.id, {.started = true}});
  sequence.started = true;
}

// Gives a page to each sequence that has outgrown its own, at the expense of the youngest. That one
// itself just pauses, and so loses nothing if an elder ends before any needs its pages.
void Scheduler::grow() {
  for (auto& [id, sequence] : running_) {
    if (!sequence.lacks_page()) continue;
    if (pages_.exhausted()) {
      const auto youngest = std::prev(running_.end());
      if (youngest->first == id) return;
      ++youngest->second.preemptions;
      ++preemptions_;
      suspend(youngest);
    }
    sequence.pages.push_back(pages_.take());
  }
}

// Its pages and slot may go into the very next step, even while earlier steps that use them are in
// flight: each stage has its own copy, and runs those steps first. For the same reason a token that
// is on its way stays valid.
void Scheduler::suspend(Sequences::iterator running) {
  Sequence& sequence = waiting_.insert(running_.extract(running)).position->second;
  for (const uint32_t page : sequence.pages | std::views::reverse) pages_.give_back(page);
  sequence.pages.clear();
  slots_.give_back(sequence.slot);
  sequence.sent = 0;
  may_admit_ = true;
}

}  // namespace shoal
