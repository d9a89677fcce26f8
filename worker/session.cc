#include "worker/session.h"

#include <malloc.h>

#include <algorithm>

#include "engine/backend/backend.h"
#include "engine/base/error.h"
#include "proto/transport/link_probe.h"
#include "proto/transport/log.h"
#include "proto/wire/wire.h"
#include "worker/memory.h"
#include "worker/pace.h"

namespace shoal::worker {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kLeastHeartbeatTimeout = 100ms;
constexpr Clock::duration kMostProbePatience = 10s;
constexpr auto kProgressInterval = 100ms;
constexpr unsigned kMostMendings = 3;
// More than any back end takes to measure its speed.
constexpr uint64_t kMeasurementBytes = 1 << 30;

}  // namespace

Session::Session(Turns& turns, Resources& resources, Berth& berth,
                 CoordinatorStream::Ptr coordinator, const v1::Hello& hello)
    : waiter_(turns),
      resources_(resources),
      berth_(berth),
      coordinator_(std::move(coordinator)),
      id_(hello.session()),
      coordinator_id_(hello.coordinator()),
      heartbeat_timeout_(std::max<Clock::duration>(
          std::chrono::milliseconds(hello.heartbeat_timeout_ms()), kLeastHeartbeatTimeout)),
      watchdog_(turns.loop(), heartbeat_timeout_, [this] { tick(); }),
      thread_([this] { run(); }) {
  resources_.pulse.begin(id_, watchdog_.interval());
}

// All that the coordinator's sequences left goes with the session. Only the weights stay.
Session::~Session() {
  resources_.pulse.end(id_);
  resources_.weights.cancel_deliveries(berth_.number);
  drop_share();
  berth_.has_session = false;
}

void Session::run() {
  Turns::Taker& taker = waiter_.taker();
  taker.enter();
  while (!ended_) {
    taker.wait_until([this] { return ended_ || !queue_.empty(); });
    if (!ended_) work();
  }
  is_over_ = true;
  taker.leave();
}

// Ticks come only while a thread attends to the loop: idle, or between layers. They say nothing of
// a load, which goes on apart from that.
void Session::tick() {
  if (!waiter_.is_apart()) resources_.pulse.note_progress(id_);
  if (!forsaken()) return;
  if (!silent_since_) {
    silent_since_ = Clock::now();
    log_warning("the coordinator is silent; another may take its place");
  }
  if (Clock::now() >= *silent_since_ + resources_.keep_weights) end();
}

void Session::receive(v1::Command& command) {
  watchdog_.hear();
  silent_since_.reset();
  if (command.has_beat()) return;
  if (command.has_probe()) {
    v1::Report report;
    report.mutable_echo();
    return send(report);
  }
  if (command.has_prepare()) {
    if (command.epoch() <= epoch_) return;
    epoch_ = command.epoch();
    serving_ = false;
    waiter_.abandon();
  } else if (command.has_vacate()) {
    std::erase_if(queue_, [](const v1::Command& each) { return each.epoch() != 0; });
    serving_ = false;
    waiter_.abandon();
  }
  queue_.push_back(std::move(command));
}

void Session::receive_from_peer(PeerStream& peer, v1::PeerMessage& message) {
  answer_.set_session(id_);
  answer_.set_epoch(epoch_);
  if (message.has_probe()) {
    answer_.mutable_probe();
    return peer.send(answer_);
  }
  if (!serving_ || message.epoch() != epoch_) return;
  if (message.has_expert_call()) {
    const Clock::time_point start = Clock::now();
    last_step_ = std::max(last_step_, message.expert_call().step());
    answer_expert_call(held_->shard(), message.expert_call(), *answer_.mutable_sums());
    if (!answer_.sums().error().empty()) fault_if_device_failed();
    if (serving_) peer.send(answer_);
    busy_ += Clock::now() - start;
    waiter_.stay_awake();
  } else if (message.has_sums() && stage_) {
    stage_->deliver(*message.mutable_sums());
  } else if (message.has_step()) {
    v1::Command& command = queue_.emplace_back();
    command.set_epoch(epoch_);
    command.mutable_step()->Swap(message.mutable_step());
  }
}

void Session::announce_leaving() {
  v1::Report report;
  report.mutable_leaving();
  send(report);
}

void Session::end() {
  ended_ = true;
  serving_ = false;
  waiter_.abandon();
}

void Session::work() {
  v1::Command command = std::move(queue_.front());
  queue_.pop_front();
  waiter_.begin_work();
  try {
    carry_out(command);
  } catch (const Abandoned&) {
    // Whatever abandoned it has told the coordinator, or came from there.
  } catch (const StepLost& loss) {
    log_warning(loss.what());
    report_fault(loss.what(), /*is_passing=*/true);
  } catch (const std::exception& error) {
    fault(error.what());
  }
}

void Session::carry_out(v1::Command& command) {
  if (command.has_measure_speed()) return measure_speed();
  if (command.has_measure_pace()) return measure_pace();
  if (command.has_measure_link()) return measure_link(command.measure_link().address());
  if (command.has_vacate()) return vacate();
  if (command.epoch() != epoch_) return;
  if (command.has_prepare()) return prepare(command.prepare());
  if (command.has_load()) return load(command.load());
  if (command.has_step()) return run_step(*command.mutable_step());
  if (command.has_report_usage()) return report_usage();
}

// Before the first Prepare, whatever is on the device is an earlier coordinator's.
void Session::make_room_to_measure() {
  const uint64_t needed = berth_.on_device.bytes() + kMeasurementBytes;
  if (epoch_ == 0 && !resources_.berths.make_room(berth_, needed)) {
    berth_.on_device.free("a measurement needs the memory");
  }
}

void Session::measure_speed() {
  if (!resources_.speed) {
    make_room_to_measure();
    resources_.speed = resources_.backend_of(berth_).measure_speed();
  }
  v1::Report report;
  *report.mutable_speed() = to_wire(*resources_.speed);
  send(report);
}

void Session::measure_pace() {
  make_room_to_measure();
  v1::Report report;
  report.mutable_pace()->set_fraction(pace_of(resources_.backend_of(berth_), resources_.speed));
  send(report);
}

void Session::measure_link(const std::string& address) {
  LinkProbe probe;
  v1::Report report;
  const PeerStream::Ptr peer = waiter_.loop().dial_peer(address);
  Watchdog patience(waiter_.loop(), std::min(heartbeat_timeout_, kMostProbePatience), [] {});
  const auto probe_again = [&] {
    patience.hear();
    std::optional<v1::Probe> next = probe.next();
    if (!next) {
      *report.mutable_link() = probe.result();
      return;
    }
    v1::PeerMessage message;
    message.set_session(id_);
    *message.mutable_probe() = std::move(*next);
    peer->send(message);
  };
  peer->on_message = [&](v1::PeerMessage&) { probe_again(); };
  peer->on_end = [&](const std::string& cause) { report.mutable_link()->set_error(cause); };
  probe_again();

  // The coordinator moves on if it loses the peer meanwhile.
  const auto supersedes = [](const v1::Command& command) {
    return command.has_measure_link() || command.has_prepare();
  };
  while (!report.has_link()) {
    if (ended_ || std::ranges::any_of(queue_, supersedes)) return;
    waiter_.taker().wait_for_event();
    if (patience.silent()) report.mutable_link()->set_error("no answer");
  }
  report.mutable_link()->set_address(address);
  send(report);
}

void Session::prepare(const v1::Prepare& request) {
  stage_.reset();
  last_step_ = 0;
  mendings_ = 0;
  Assignment next{from_wire(request.share()), from_wire(request.capacity()),
                  from_wire(request.rope()), request.has_head_file()};
  if (next != assignment_ || (held_ && held_->found_damage())) drop_share();
  berth_.on_device.keep_only(next.share, next.capacity.mtp, request.keeps_draft_model());
  berth_.plan_basis = next.share == Share{} ? "" : request.plan_basis();
  assignment_ = std::move(next);

  v1::Report report;
  report.mutable_prepared()->set_holds_share(held_ != nullptr);
  send(report);
}

void Session::vacate() {
  // Freeing memory is slow, and the next model's weights may already be on their way to the disk.
  resources_.weights.release(berth_.number);
  drop_share();
  assignment_ = {};
  berth_.on_device.free("the model is unloaded");
  berth_.backend.reset();
}

void Session::drop_share() {
  stage_.reset();
  held_.reset();
  berth_.claimed_bytes = 0;
}

void Session::load(const v1::Load& request) {
  const bool was_held = held_ != nullptr;
  try {
    if (!was_held) load_share(request.ticket());
  } catch (const WeightsDamaged& damage) {
    return ask_for_mending(damage);
  }
  if (assignment_.share.owns_layers()) {
    const auto on_broken = [this](const std::string& peer, const std::string& cause) {
      if (!serving_) return;
      // Not logged: links break whenever a neighbour leaves, and the coordinator knows better why.
      report_fault(cause, /*is_passing=*/true, peer);
      waiter_.abandon();
    };
    stage_.emplace(LinkContext{waiter_, id_, epoch_, heartbeat_timeout_, on_broken}, held_->shard(),
                   held_->layout(), assignment_.share, request,
                   berth_.backend->downloads_are_costly());
  }
  // The survey's probes and the last plan's buffers would otherwise stay in the heap.
  malloc_trim(0);
  serving_ = true;
  v1::Report report;
  report.mutable_loaded()->set_read_bytes(was_held ? 0 : held_->read_bytes());
  send(report);
}

void Session::load_share(const std::string& ticket) {
  Clock::time_point next_report = Clock::now();
  const auto on_progress = [&](double fraction) {
    if (Clock::now() < next_report) return;
    next_report = Clock::now() + kProgressInterval;
    waiter_.in_turn([&] {
      v1::Report report;
      report.mutable_load_progress()->set_fraction(fraction);
      send(report);
      resources_.pulse.note_progress(id_);
      waiter_.poll();
    });
  };
  const HeldShare::Hooks hooks{
      .claim = [this](uint64_t bytes) { waiter_.in_turn([&] { claim_memory(bytes); }); },
      .on_progress = on_progress,
      .attend =
          [this] {
            resources_.pulse.note_progress(id_);
            waiter_.poll();
          }};
  std::unique_ptr<HeldShare> loaded;
  // Until it knows what it needs, it claims what it has, so that no other session frees that.
  berth_.claimed_bytes = std::max<uint64_t>(berth_.on_device.bytes(), 1);
  try {
    waiter_.apart([&] {
      loaded = std::make_unique<HeldShare>(resources_, berth_, assignment_, ticket, hooks);
    });
  } catch (...) {
    drop_share();
    throw;
  }
  held_ = std::move(loaded);
  reported_picks_.clear();
  // A back end that lost its matrix cores in the check says so in its name, and is slower.
  const std::string device = berth_.backend->name();
  if (std::exchange(resources_.device, device) != device) resources_.speed.reset();
  waiter_.poll();  // the load may have been abandoned since it last looked
}

// The coordinator has told other sessions to make room, but on other streams, so they may be late.
void Session::claim_memory(uint64_t bytes) {
  const uint64_t all = resources_.berths.memory_bytes();
  if (bytes > all) fail("its share needs ", bytes, " bytes, and it has ", all);
  const Clock::time_point deadline = Clock::now() + 2 * heartbeat_timeout_;
  while (!resources_.berths.make_room(berth_, bytes)) {
    if (Clock::now() > deadline)
      fail("its share needs ", bytes, " bytes, and other models have them");
    waiter_.wait();
  }
  berth_.claimed_bytes = bytes;
}

void Session::ask_for_mending(const WeightsDamaged& damage) {
  if (mendings_++ == kMostMendings) {
    fail(damage.what(), ", though the weights were delivered again ", kMostMendings,
         " times; suspect the disk that it is on");
  }
  log_warning(damage.what(), "; asking for the weights again");
  v1::Report report;
  report.mutable_prepared()->set_holds_share(false);
  send(report);
}

// A bad step fails only its requests, but a device that has failed would fail all later ones too.
void Session::fault_if_device_failed() {
  try {
    const std::unique_ptr<Buffer> zeroed = berth_.backend->allocate(1);
    berth_.backend->finish();
  } catch (const Error& error) {
    berth_.on_device.distrust();
    fault(error.what());
  }
}

void Session::run_step(v1::Step& step) {
  if (!serving_ || !stage_ || !stage_->expects(step.number())) return;
  last_step_ = std::max(last_step_, step.number());
  const Clock::time_point arrival = Clock::now();
  const Clock::time_point start = waiter_.work_time();
  bool has_answered = false;
  std::optional<v1::StepResult> result = stage_->run(std::move(step), [&](v1::StepResult early) {
    has_answered = true;
    answer(std::move(early));
  });
  busy_ += waiter_.work_time() - start;
  step_seconds_.push_back(std::chrono::duration<float>(Clock::now() - arrival).count());
  waiter_.stay_awake();
  if (!result) return;
  if (!result->error().empty()) {
    // The coordinator has its tokens, and will not look at a second answer's error.
    if (has_answered) log_warning("guesses were lost: " + result->error());
    fault_if_device_failed();
  }
  answer(std::move(*result));
}

void Session::answer(v1::StepResult result) {
  if (!serving_ || !stage_->is_owner()) return;
  v1::Report report;
  *report.mutable_step_result() = std::move(result);
  send(report);
}

void Session::report_usage() {
  v1::Report report;
  v1::Usage& usage = *report.mutable_usage();
  usage.set_last_step(last_step_);
  usage.set_steps(step_seconds_.size());
  for (const float seconds : std::exchange(step_seconds_, {})) usage.add_step_seconds(seconds);
  const Traffic traffic = waiter_.loop().take_traffic();
  usage.set_sent_bytes(traffic.sent);
  usage.set_received_bytes(traffic.received);
  usage.set_busy_seconds(std::chrono::duration<double>(std::exchange(busy_, {})).count());
  usage.set_stalled_seconds(std::chrono::duration<double>(waiter_.loop().take_stalls()).count());
  usage.set_peak_resident_bytes(peak_resident_memory());
  if (stage_ && stage_->is_owner()) {
    const Share& share = assignment_.share;
    const uint32_t end = share.end_layer + (share.end_division ? 1 : 0);
    for (uint32_t layer = share.first_layer; layer < end; ++layer) {
      const std::vector<uint64_t> totals = held_->shard().expert_picks(layer);
      if (totals.empty()) continue;
      std::vector<uint64_t> before = std::exchange(reported_picks_[layer], totals);
      before.resize(totals.size());
      v1::Usage::Picks& picks = *usage.add_picks();
      picks.set_layer(layer);
      for (size_t expert = 0; expert < totals.size(); ++expert) {
        picks.add_counts(totals[expert] - before[expert]);
      }
    }
  }
  send(report);
}

void Session::fault(const std::string& cause) {
  log_warning(cause);
  report_fault(cause, /*is_passing=*/false);
}

// `peer` is the worker at the other end, if a link broke.
void Session::report_fault(const std::string& cause, bool is_passing, const std::string& peer) {
  serving_ = false;
  v1::Report report;
  report.mutable_fault()->set_cause(cause);
  report.mutable_fault()->set_is_passing(is_passing);
  report.mutable_fault()->set_peer(peer);
  send(report);
}

void Session::send(v1::Report& report) {
  report.set_epoch(epoch_);
  coordinator_->send(report);
}

}  // namespace shoal::worker
