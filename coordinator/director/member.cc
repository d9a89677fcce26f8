#include "coordinator/director/member.h"

#include <algorithm>
#include <utility>

namespace shoal::director {
namespace {

// A link breaks once when the worker at its other end dies. This many times, it cannot be made.
constexpr unsigned kMostSetbacks = 3;
constexpr unsigned kMostDoublingsIfNeeded = 2;
constexpr int kBriefProbationsInABackoff = 15;
constexpr double kMostNoise = 2;
constexpr int kBackoffsUntilForgiven = 20;

bool are_alike(const DeviceSpeed& one, const DeviceSpeed& other) {
  return std::ranges::all_of(kPlannedRates, [&](const auto rate) {
    return one.*rate < kMostNoise * other.*rate && other.*rate < kMostNoise * one.*rate;
  });
}

}  // namespace

void Member::connect(Time now, uint64_t process) {
  if (process != record_.process) record_ = {.process = process};
  state_ = is_flapping() ? State::kOnProbation : State::kUnmeasured;
  since_ = now;
}

void Member::end_probation(Time now) {
  state_ = State::kUnmeasured;
  since_ = now;
}

// Noise only ever lowers a speed, and a machine that has just started is busy. So the same device
// keeps an earlier speed that was somewhat higher, and with it its share.
void Member::set_profile(WorkerProfile profile) {
  if (profile.own.device == profile_.own.device) {
    for (const auto rate : kPlannedRates) {
      const double earlier = profile_.own.speed.*rate;
      double& latest = profile.own.speed.*rate;
      if (earlier < kMostNoise * latest) latest = std::max(latest, earlier);
    }
  }
  profile_ = std::move(profile);
  state_ = State::kAvailable;
}

void Member::doubt() {
  if (state_ == State::kAvailable) state_ = State::kUnmeasured;
}

// A loss on probation only starts that afresh: it has cost the cluster nothing.
void Member::depart(Time now, bool blameless) {
  const bool was_in_service = state_ == State::kUnmeasured || state_ == State::kAvailable;
  if (state_ != State::kOnProbation && now - since_ > memory_of_faults()) recent_faults_ = 0;
  if (was_in_service && !blameless) ++recent_faults_;
  state_ = State::kAway;
  since_ = now;
}

void Member::forgive(Time now) {
  recent_faults_ = 0;
  if (state_ == State::kOnProbation) end_probation(now);
}

// A cluster that stands idle for it gives a second fault the benefit of the doubt.
Duration Member::probation(bool needed) const {
  const unsigned doublings = recent_faults_ - 2;
  if (!needed) return faults_->backoff_after(doublings);
  if (doublings == 0) return faults_->backoff / kBriefProbationsInABackoff;
  return faults_->backoff_after(std::min(doublings - 1, kMostDoublingsIfNeeded));
}

bool Member::is_forgotten(Time now) const {
  return state_ == State::kAway && now - since_ > memory_of_faults();
}

Duration Member::memory_of_faults() const {
  return kBackoffsUntilForgiven * faults_->retry_after();
}

void Member::note_load(const Space& share) {
  record_.largest_share = std::max(record_.largest_share, share.memory);
  record_.distrusted = false;
  record_.setbacks = 0;
}

// The cause may be memory that something else has taken, so its next share is smaller. Only a share
// larger than any that it has held is an excuse.
void Member::note_refusal(const Space& share) {
  const bool excused = record_.largest_share != 0 && share.memory > record_.largest_share;
  const uint64_t smaller = std::max(share.memory / 8 * 7, excused ? record_.largest_share : 0);
  record_.memory_limit = std::min(record_.memory_limit, smaller);
  record_.distrusted = !excused;
}

void Member::note_lack_of_disk(const Space& share, uint64_t room_bytes) {
  record_.disk_limit = std::min(room_bytes, share.disk - 1);
  profile_.own.disk_bytes = UINT64_MAX;
}

bool Member::note_setback() {
  if (++record_.setbacks < kMostSetbacks) return false;
  record_.setbacks = 0;
  return true;
}

bool Member::has_refused() const {
  return std::min(record_.memory_limit, record_.disk_limit) != UINT64_MAX;
}

bool Member::has_limits() const { return has_refused() || profile_.own.disk_bytes != UINT64_MAX; }

void Member::forget_refusals() { record_.memory_limit = record_.disk_limit = UINT64_MAX; }

void Member::forget_limits() {
  forget_refusals();
  profile_.own.disk_bytes = UINT64_MAX;
}

bool Member::is_held_back() const {
  return state_ == State::kOnProbation || record_.slowdown > 1 || record_.distrusted ||
         has_refused();
}

void Member::set_slowdown(Time now, double slowdown) {
  const bool was_slow = std::exchange(record_.slowdown, slowdown) > 1;
  if (was_slow) record_.last_slow = now;
  if (was_slow || slowdown <= 1) return;
  record_.slow_spells = now - record_.last_slow > memory_of_faults() ? 1 : record_.slow_spells + 1;
  put_off_pace(now);
}

// One that keeps seeming well and proving slow costs two changes of plan each time.
void Member::put_off_pace(Time now) {
  record_.pace_due = now + faults_->retry_after(record_.slow_spells - 1);
}

Candidate Member::as_candidate(bool limits) const {
  Candidate candidate{profile_, record_.slowdown, record_.distrusted, limits && has_refused()};
  WorkerDescription& own = candidate.profile.own;
  // Corrections mean nothing beside another survey than their own. And where the latest is far from
  // that one, the machine is no longer what it was.
  if (record_.lesson && are_alike(own.speed, record_.lesson->speed)) {
    for (const auto rate : kPlannedRates) own.speed.*rate = record_.lesson->speed.*rate;
    own.corrections = record_.lesson->corrections;
  }
  own.disk_bytes = limits ? std::min(own.disk_bytes, record_.disk_limit) : UINT64_MAX;
  if (limits) own.memory_bytes = std::min(own.memory_bytes, record_.memory_limit);
  return candidate;
}

}  // namespace shoal::director
