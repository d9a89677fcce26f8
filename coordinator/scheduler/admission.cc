#include "coordinator/scheduler/admission.h"

#include <algorithm>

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

Sequence* Admission::find(RequestId id) {
  const auto running = running_.find(id);
  return running != running_.end() ? &running->second : waiting_.find(id);
}

Sequence* Admission::find_holder(RequestId id) {
  for (Sequences* sequences : {&running_, &leaving_}) {
    if (const auto found = sequences->find(id); found != sequences->end()) return &found->second;
  }
  return nullptr;
}

WaitingQueue Admission::begin_epoch(const Pipeline& pipeline) {
  pool_pages_ = pipeline.capacity.pages;
  context_tokens_ = pipeline.context_tokens;
  return std::exchange(waiting_, WaitingQueue(context_tokens_));
}

// The pages come from those that are leaving, and then from the youngest. That one itself just
// pauses, and so loses nothing if an elder ends before any needs its pages.
void Admission::grow(CacheManager& cache) {
  for (auto& [id, sequence] : running_) {
    if (!sequence.lacks_page()) continue;
    while (!cache.has_page() && !leaving_.empty()) dismiss(leaving_.begin()->first, cache);
    while (!cache.has_page()) {
      Sequence& youngest = running_.rbegin()->second;
      if (youngest.id == id) return;
      ++youngest.preemptions;
      ++preemptions_;
      suspend(youngest.id, cache);
    }
    cache.extend(sequence, sequence.room() + 1);
  }
}

Sequence* Admission::admit_next(CacheManager& cache) {
  while (cache.has_slot() && waiting_.candidate() != nullptr) {
    const Sequence& candidate = *waiting_.candidate();
    const PrefixCache::Match match = cache.find_prefix(candidate);
    if (follows_another(candidate, match.reusable, cache)) {
      waiting_.pass_over(candidate.id);
      continue;
    }
    const PrefixCache& prefixes = cache.prefixes();
    switch (judge(candidate, prefixes.held_pages() - prefixes.held_among(match))) {
      case Verdict::kPassOver:
        waiting_.pass_over(candidate.id);
        break;
      case Verdict::kStop:
        waiting_.stop_at(candidate.id);
        break;
      case Verdict::kStart:
        Sequence& admitted = running_.insert(waiting_.take(candidate.id)).position->second;
        cache.allocate(admitted, match);
        return &admitted;
    }
  }
  return nullptr;
}

void Admission::note_confirmed(Sequence& sequence) {
  if (sequence.lease.kept < sequence.first_awaited) return;
  sequence.first_awaited = UINT32_MAX;
  waiting_.reconsider();
}

void Admission::suspend(RequestId id, CacheManager& cache) {
  const auto running = running_.find(id);
  release(running->second, cache);
  waiting_.add(running_.extract(running));
}

void Admission::release_all(CacheManager& cache) {
  while (!running_.empty()) suspend(running_.begin()->first, cache);
  while (!leaving_.empty()) dismiss(leaving_.begin()->first, cache);
}

bool Admission::finish(RequestId id, CacheManager& cache) {
  Sequences::node_type running = running_.extract(id);
  if (!running) return !waiting_.take(id).empty();
  const Sequence& sequence = leaving_.insert(std::move(running)).position->second;
  if (!sequence.lease.tenant || sequence.progress.in_flight().empty()) dismiss(id, cache);
  waiting_.reconsider();
  return true;
}

void Admission::dismiss(RequestId id, CacheManager& cache) {
  const auto leaving = leaving_.find(id);
  release(leaving->second, cache);
  leaving_.erase(leaving);
}

// Whether a running sequence is about to compute much more of its tokens than the cache has. That
// one is told how far it is awaited.
bool Admission::follows_another(const Sequence& sequence, uint32_t reusable,
                                const CacheManager& cache) {
  if (!sequence.request.tenant) return false;
  const uint32_t worth_waiting_for = reusable + CacheManager::kWorthwhileTokens;
  for (auto& [id, leader] : running_) {
    const uint32_t cacheable = leader.length() - 1;
    if (leader.lease.tenant != sequence.request.tenant || leader.lease.kept >= cacheable) continue;
    const uint32_t shared =
        std::min(cacheable, common_length(leader.tokens, sequence.reusable_tokens()));
    if (shared < worth_waiting_for) continue;
    const uint32_t promised = cache.promise_prefix(leader, shared);
    if (promised < worth_waiting_for || promised <= leader.lease.kept) continue;
    leader.awaited = std::max(leader.awaited, promised);
    leader.first_awaited = std::min(leader.first_awaited, promised);
    return true;
  }
  return false;
}

// Whether the pool has room for it, beside the `unshared_pages` that others hold and it would not.
// While it must wait for its elders anyway, smaller requests may pass it. Once only its juniors are
// in its way, no more may.
Admission::Verdict Admission::judge(const Sequence& sequence, uint32_t unshared_pages) const {
  const uint32_t horizon = horizon_after(sequence.preemptions);
  uint64_t needed = unshared_pages + pages_wanted(sequence, horizon);
  uint64_t for_juniors = 0;
  for (const auto& [id, other] : running_) {
    const uint64_t wanted =
        std::max<uint64_t>(pages_wanted(other, horizon), other.lease.pages.size());
    needed += wanted - other.lease.pages.size();
    if (id > sequence.id) for_juniors += wanted;
  }
  for (const auto& [id, other] : leaving_) for_juniors += other.lease.pages.size();
  if (needed <= pool_pages_) return Verdict::kStart;
  return needed > pool_pages_ + for_juniors ? Verdict::kPassOver : Verdict::kStop;
}

// The last token of a sequence is never cached.
uint64_t Admission::pages_wanted(const Sequence& sequence, uint32_t horizon) const {
  const uint64_t tokens = std::min<uint64_t>(uint64_t{sequence.length()} + horizon,
                                             sequence.final_length(context_tokens_) - 1);
  return ceil_div<uint64_t>(tokens, kPageTokens);
}

void Admission::release(Sequence& sequence, CacheManager& cache) {
  cache.release(sequence);
  sequence.awaited = 0;
  sequence.first_awaited = UINT32_MAX;
  waiting_.reconsider();
}

}  // namespace shoal
