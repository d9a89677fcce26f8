#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "proto/transport/watchdog.h"
#include "worker/held_share.h"
#include "worker/resources.h"
#include "worker/stage.h"
#include "worker/waiter.h"

namespace shoal::worker {

// All that a worker does for one model of a coordinator, on a thread of its own. Handlers answer
// probes and expert calls on the spot, even in the middle of a step, and queue the rest for that
// thread. Only whoever has the turn may call.
class Session {
 public:
  // The stream's handlers stay the caller's, and must call `receive` and `end`.
  Session(Turns& turns, Resources& resources, Berth& berth, CoordinatorStream::Ptr coordinator,
          const v1::Hello& hello);
  // Only once it is over.
  ~Session();

  uint64_t id() const { return id_; }
  uint64_t coordinator() const { return coordinator_id_; }
  Berth& berth() const { return berth_; }
  bool is_with(const CoordinatorStream& stream) const { return coordinator_.get() == &stream; }

  // For handlers.
  void receive(v1::Command& command);
  void receive_from_peer(PeerStream& peer, v1::PeerMessage& message);
  void announce_leaving();
  void end();

  // Whether it has ended, and its work has been unwound.
  bool is_over() const { return is_over_; }
  // Whether the coordinator has fallen silent. It may yet return, so the share is kept for it
  // for as long as weights are.
  bool forsaken() const { return watchdog_.silent(); }
  Clock::time_point last_heard() const { return silent_since_.value_or(Clock::now()); }

 private:
  void run();
  void work();
  void tick();
  void carry_out(v1::Command& command);
  void make_room_to_measure();
  void measure_speed();
  void measure_pace();
  void measure_link(const std::string& address);
  void prepare(const v1::Prepare& request);
  void vacate();
  void drop_share();
  void load(const v1::Load& request);
  void load_share(const std::string& ticket);
  void claim_memory(uint64_t bytes);
  void ask_for_mending(const WeightsDamaged& damage);
  void fault_if_device_failed();
  void run_step(v1::Step& step);
  void answer(v1::StepResult result);
  void report_usage();
  void fault(const std::string& cause);
  void report_fault(const std::string& cause, bool is_passing, const std::string& peer = "");
  void send(v1::Report& report);

  Waiter waiter_;
  Resources& resources_;
  Berth& berth_;
  CoordinatorStream::Ptr coordinator_;
  const uint64_t id_;
  const uint64_t coordinator_id_;
  const Clock::duration heartbeat_timeout_;
  Watchdog watchdog_;
  std::optional<Clock::time_point> silent_since_;
  bool ended_ = false;
  bool is_over_ = false;
  std::deque<v1::Command> queue_;

  v1::PeerMessage answer_;  // kept for its buffers

  uint64_t epoch_ = 0;    // of the latest Prepare to arrive
  bool serving_ = false;  // loaded for that epoch, with no fault since
  Assignment assignment_;
  std::unique_ptr<HeldShare> held_;  // of that
  unsigned mendings_ = 0;            // asked for in this epoch
  std::optional<Stage> stage_;
  uint64_t last_step_ = 0;  // that it has worked on in this epoch

  // Since the last report.
  std::vector<float> step_seconds_;
  Clock::duration busy_{};
  std::map<uint32_t, std::vector<uint64_t>> reported_picks_;  // by layer, since the load

  std::jthread thread_;
};

}  // namespace shoal::worker
