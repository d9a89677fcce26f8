#include "coordinator/director/crew.h"

#include <algorithm>

namespace shoal::director {
namespace {

auto* find_present(auto& seats, const std::string& address) {
  const auto seat = seats.find(address);
  const bool here = seat != seats.end() && seat->second.member.state() != Member::State::kAway;
  return here ? &seat->second.member : nullptr;
}

}  // namespace

void Crew::connect(Time now, const std::string& address, uint64_t rank, uint64_t process) {
  std::erase_if(seats_, [&](const auto& entry) { return entry.second.member.is_forgotten(now); });
  Seat& seat = seats_.try_emplace(address, Seat{.member = Member(faults_)}).first->second;
  seat.rank = rank;
  seat.member.connect(now, process);
}

Member* Crew::find(const std::string& address) { return find_present(seats_, address); }

const Member* Crew::find(const std::string& address) const { return find_present(seats_, address); }

std::vector<std::string> Crew::all(Member::State state) const {
  std::vector<std::string> addresses;
  for (const auto& [address, seat] : seats_) {
    if (seat.member.state() == state) addresses.push_back(address);
  }
  return addresses;
}

bool Crew::any(Member::State state) const {
  return std::ranges::any_of(
      seats_, [&](const auto& entry) { return entry.second.member.state() == state; });
}

bool Crew::any(bool (Member::*test)() const) const {
  return std::ranges::any_of(seats_, [&](const auto& entry) {
    const Member& member = entry.second.member;
    return member.state() != Member::State::kAway && (member.*test)();
  });
}

std::vector<Candidate> Crew::candidates_beside(const Claims& taken, bool limits) const {
  std::vector<std::string> addresses = all(Member::State::kAvailable);
  std::ranges::stable_sort(addresses, {},
                           [&](const std::string& address) { return seats_.at(address).rank; });
  std::vector<Candidate> candidates;
  for (const std::string& address : addresses) {
    Member member = *find(address);
    if (has_more_room(address, taken)) member.forget_refusals();
    candidates.push_back(member.as_candidate(limits));
  }
  // A machine's figure of zero would stand for no limit.
  const auto take = [](uint64_t bytes, uint64_t& from) {
    if (from != 0) from -= std::min(bytes, from - 1);
  };
  for (const auto& [address, bytes] : taken) {
    if (std::ranges::count(addresses, address) == 0) continue;
    // A limit was learnt beside the others, so they are not taken from it again.
    WorkerDescription whole = find(address)->as_candidate(/*limits=*/false).profile.own;
    take(bytes, whole.memory_bytes);
    for (Candidate& candidate : candidates) {
      WorkerDescription& worker = candidate.profile.own;
      if (worker.name == address)
        worker.memory_bytes = std::min(worker.memory_bytes, whole.memory_bytes);
      if (worker.machine.id == whole.machine.id) take(bytes, worker.machine.memory_bytes);
    }
  }
  return candidates;
}

void Crew::forget_limits() {
  for (auto& [address, seat] : seats_) seat.member.forget_limits();
}

void Crew::forget_refusals_if_only(const Claims& taken) {
  for (auto& [address, seat] : seats_) {
    if (has_more_room(address, taken)) seat.member.forget_refusals();
  }
}

bool Crew::has_more_room(const std::string& address, const Claims& taken) const {
  const auto claim_in = [&](const Claims& claims) {
    return claims.contains(address) ? claims.at(address) : 0;
  };
  return claim_in(taken) < claim_in(taken_);
}

void Crew::learn(const WorkerDescription& corrected) {
  if (Member* member = find(corrected.name)) member->learn(corrected);
}

void Crew::forget_lessons() {
  for (auto& [address, seat] : seats_) seat.member.forget_lesson();
}

void Crew::forgive(Time now) {
  for (auto& [address, seat] : seats_) seat.member.forgive(now);
}

}  // namespace shoal::director
