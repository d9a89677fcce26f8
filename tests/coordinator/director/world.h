// The real director, planner and scheduler, with made-up machines in simulated time.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/director/director.h"
#include "tests/coordinator/scheduler/simulation.h"

namespace shoal::testing {

using Seconds = std::chrono::duration<double>;

director::Time time_at(double seconds);
// A little after it, since seconds do not convert to ticks exactly.
double seconds_at(director::Time time);

// Eight layers, with a context of 1,024 tokens.
const ModelLayout& small_model(bool experts);

// The memory that one machine needs for all of it, with this much context and two sequences.
uint64_t memory_for(const ModelLayout& layout, uint32_t context);
// Two sequences, steps of 32 tokens, and no snapshots.
PlanOptions small_plan(uint32_t context = 0, Split split = Split::kAuto);

// What a machine is really like, which the director learns only by surveys and setbacks.
struct Box {
  uint64_t memory = 1 << 30;          // that it reports
  uint64_t free_memory = UINT64_MAX;  // beyond which it refuses a share
  uint64_t disk = UINT64_MAX;
  bool tells_disk = false;
  double speed = 1;       // a token takes about a third of a second on a machine of one
  double misreading = 1;  // of its speed, by the survey
  double slowdown = 1;
  std::string machine;  // empty for one of its own
  bool up = true;
  bool listed = true;  // in --workers; if not, it joins

  WorkerDescription description(const std::string& name) const;
};

// What a client saw.
struct Outcome {
  GenerationRequest request;
  double arrival = 0;
  uint32_t promised_context = 0;  // then
  std::vector<Token> answer;
  std::optional<FinishReason> finish;  // a refusal at the door is a failure
  std::string error;
  double end = 0;
};

// Times are in seconds. Box number n has the address "box n".
class World {
 public:
  World(const ModelLayout& layout, std::vector<Box> machines, PlanOptions plan = small_plan(),
        FaultOptions faults = {});

  void at(double time, std::function<void()> action) { agenda_.emplace(time, std::move(action)); }
  // As the gateway does. Returns the index of its outcome.
  size_t submit(GenerationRequest request);
  // The coordinator hears of it after `unnoticed`, and perhaps first of a link that broke.
  void kill(size_t box, double unnoticed = 0, bool link_breaks_first = false);
  // It leaves when it is released, or after 25 s.
  void drain(size_t box);
  // Does nothing if it is up. Without `new_process`, it had only been cut off.
  void revive(size_t box, bool new_process = true);
  void fail_device(size_t box);

  void run_until(double time);
  // Until every request has ended, or at the most for `limit` more.
  void finish_requests(double limit = 24 * 3600);

  // For one who runs several worlds in step: the time of the next thing to do, and doing it, or
  // only giving the director a turn if that time has not come.
  double next_event() const;
  void take_turn(double time);

  director::Director& director() { return director_; }
  const director::Director& director() const { return director_; }
  const Scheduler& scheduler() const { return scheduler_; }
  bool uses(size_t box) const;
  uint64_t memory_held(size_t box) const { return lines_[box].held; }
  static std::string address_of(size_t box);

  std::vector<Box> boxes;
  std::vector<Outcome> outcomes;
  double now = 0;
  double load_seconds = 10;
  bool model_changed = false;
  bool times_steps = true;  // for the director to learn from, which is most of a schedule's work
  // Asked about each step. If so, the last stage's owner dies of it, and is back in five seconds.
  std::function<bool(const Step&)> step_kills = [](const Step&) { return false; };

  // What has happened.
  std::map<director::Setback::Kind, int> setbacks;
  int epochs_run = 0;
  int changes_undelivered =
      0;  // running plans that were given up for one whose delivery then failed

 private:
  // Between the coordinator and one box.
  struct Line {
    uint64_t process = 1;
    uint64_t session = 1;  // rises whenever what was under way on it is void
    bool open = false;     // as far as the director knows
    double free_at = 0;    // from its steps
    uint64_t held = 0;     // of its memory
  };

  void turn();
  void dial(size_t box, double delay);
  void carry_out(const director::Order& order);
  void measure();
  void attempt(const director::Attempt& attempt, bool loads);
  std::optional<director::Setback> obstacle_to(const Placement& placement, bool loads) const;
  void dispatch(const Step& step);
  bool all_up(const Placement& placement) const;
  static size_t box_of(const std::string& address);

  const ModelLayout& layout_;
  const PlanOptions plan_;
  const FaultOptions faults_;
  Scheduler scheduler_{kVocabulary};
  director::Director director_;
  std::multimap<double, std::function<void()>> agenda_;
  double next_turn_ = 0;
  std::vector<Line> lines_;
  bool measuring_ = false;
  uint64_t deployed_ = 0;
  uint64_t staged_ = 0;
  std::optional<FakeWorker> workers_;
  std::optional<StepForecast> step_times_;
};

}  // namespace shoal::testing
