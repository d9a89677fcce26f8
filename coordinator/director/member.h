#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "coordinator/director/chooser.h"
#include "coordinator/director/fault_options.h"
#include "coordinator/director/moments.h"

namespace shoal::director {

// The worker at one address, as the director knows it through all its sessions: where it stands,
// and what its faults have taught. The options must outlive it.
//
//   kAway ──▶ kOnProbation ──▶ kUnmeasured ◀──▶ kAvailable ──▶ kLeaving
//     └────────────────────────────▲                            (any state ──▶ kAway)
class Member {
 public:
  enum class State : uint8_t { kAway, kOnProbation, kUnmeasured, kAvailable, kLeaving };

  explicit Member(const FaultOptions& faults) : faults_(&faults) {}

  State state() const { return state_; }

  // ---- Coming and going.
  void connect(Time now, uint64_t process);
  void end_probation(Time now);
  void set_profile(WorkerProfile profile);
  // Its links are to be tried again.
  void doubt();
  void begin_to_leave() { state_ = State::kLeaving; }
  // Unless it was leaving or `blameless`, that is a fault.
  void depart(Time now, bool blameless);
  // A request was the cause of its faults.
  void forgive(Time now);

  // Whether its next session will begin with probation.
  bool is_flapping() const { return recent_faults_ > 1; }
  // While it is on probation. That is shorter if the cluster needs it.
  Time probation_start() const { return since_; }
  Duration probation(bool needed) const;
  unsigned recent_faults() const { return recent_faults_; }
  // Whether it has been away for so long that nothing about it is worth remembering.
  bool is_forgotten(Time now) const;

  // ---- Shares.
  void note_load(const Space& share);
  void note_refusal(const Space& share);
  void note_lack_of_disk(const Space& share, uint64_t room_bytes);
  // A link or a transfer broke. Returns whether that has happened too often to be chance.
  bool note_setback();
  void distrust() { record_.distrusted = true; }
  bool has_limits() const;
  // What it has refused; and with the second, also the room that it has told of.
  void forget_refusals();
  void forget_limits();
  // Whether plans get less from it than they could if they had to.
  bool is_held_back() const;

  // ---- Pace.
  double slowdown() const { return record_.slowdown; }
  void set_slowdown(Time now, double slowdown);
  // When a slow worker with no share should next have its pace measured.
  Time pace_due() const { return record_.slowdown > 1 ? record_.pace_due : kNever; }
  void put_off_pace(Time now);

  // `taught` has the corrections that its steps have called for, and the speed that they apply to.
  void learn(const WorkerDescription& taught) {
    record_.lesson = {taught.speed, taught.corrections};
  }
  void forget_lesson() { record_.lesson.reset(); }

  // While it is available. Without `limits`, it is as if its disk were large and it had refused
  // nothing.
  Candidate as_candidate(bool limits) const;

 private:
  struct Lesson {
    DeviceSpeed speed;
    Corrections corrections;
  };

  // Of one process.
  struct Record {
    uint64_t process = 0;
    uint64_t largest_share = 0;  // in memory, that it has loaded
    uint64_t memory_limit = UINT64_MAX;
    uint64_t disk_limit = UINT64_MAX;
    bool distrusted = false;
    unsigned setbacks = 0;  // since it last loaded a share
    std::optional<Lesson> lesson;
    double slowdown = 1;
    unsigned slow_spells = 0;  // with no long spell of health between
    Time last_slow;
    Time pace_due;
  };

  Duration memory_of_faults() const;
  bool has_refused() const;

  const FaultOptions* faults_;
  State state_ = State::kAway;
  Time since_;                  // when it left, began its probation, or was let in
  unsigned recent_faults_ = 0;  // with no long spell of good service between
  WorkerProfile profile_;
  Record record_;
};

}  // namespace shoal::director
