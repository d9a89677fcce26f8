#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/director/member.h"
#include "coordinator/director/neighbours.h"

namespace shoal::director {

// Every worker that the director knows of. The options must outlive it.
class Crew {
 public:
  explicit Crew(const FaultOptions& faults) : faults_(faults) {}

  // Workers are offered to the planner by rank, and then by address.
  void connect(Time now, const std::string& address, uint64_t rank, uint64_t process);
  // Null if it has no session.
  Member* find(const std::string& address);
  const Member* find(const std::string& address) const;

  // The addresses of those in a state.
  std::vector<std::string> all(Member::State state) const;
  bool any(Member::State state) const;
  // Of those that have a session.
  bool any(bool (Member::*test)() const) const;
  // Those that are available, as `Member::as_candidate` gives them.
  std::vector<Candidate> candidates(bool limits = true) const {
    return candidates_beside(taken_, limits);
  }
  // The same, if other models held that much of their memory.
  std::vector<Candidate> candidates_beside(const Claims& taken, bool limits = true) const;
  // What other models do hold.
  const Claims& taken() const { return taken_; }
  void set_taken(Claims taken) { taken_ = std::move(taken); }

  void forgive(Time now);
  void forget_limits();
  // Of the workers on which other models take more than this now, and may be the cause.
  void forget_refusals_if_only(const Claims& taken);
  // Gives the worker of that name its corrections, if it has a session.
  void learn(const WorkerDescription& corrected);
  void forget_lessons();

 private:
  bool has_more_room(const std::string& address, const Claims& taken) const;

  struct Seat {
    uint64_t rank = 0;
    Member member;
  };

  const FaultOptions& faults_;
  std::map<std::string, Seat> seats_;
  Claims taken_;
};

}  // namespace shoal::director
