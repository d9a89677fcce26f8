#include "tests/coordinator/director/world.h"

#include <gtest/gtest.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "tests/coordinator/planner/shapes.h"

namespace shoal::testing {
namespace {

using director::Member;
using director::Order;
using director::Setback;

constexpr double kDialSeconds = 0.5;
constexpr double kSurveySeconds = 1;
constexpr double kDeliverySeconds = 3;
constexpr double kDrainSeconds = 25;
constexpr int kMostTurnsAtOnce = 100;

ModelLayout small_layout(uint32_t experts) {
  ModelLayout layout = layout_of({.layers = 8,
                                  .width = 256,
                                  .heads = 4,
                                  .value_heads = 16,
                                  .experts = experts,
                                  .ffn_width = experts == 0 ? 4096U : 256U,
                                  .vocabulary = kVocabulary});
  layout.config.context = 1024;
  return layout;
}

}  // namespace

director::Time time_at(double seconds) {
  return director::Time{} + std::chrono::round<director::Duration>(Seconds(seconds));
}

double seconds_at(director::Time time) {
  return time == director::kNever ? INFINITY : Seconds(time.time_since_epoch()).count() + 1e-6;
}

const ModelLayout& small_model(bool experts) {
  static const ModelLayout kDense = small_layout(0);
  static const ModelLayout kMoe = small_layout(16);
  return experts ? kMoe : kDense;
}

PlanOptions small_plan(uint32_t context, Split split) {
  return {.split = split,
          .context_tokens = context,
          .slots = 2,
          .step_tokens = 32,
          .snapshots = {.per_slot = 0}};
}

uint64_t memory_for(const ModelLayout& layout, uint32_t context) {
  const std::vector<WorkerDescription> one = {Box().description("")};
  return make_plan(layout, one, small_plan(context)).footprints[0].total();
}

WorkerDescription Box::description(const std::string& name) const {
  WorkerDescription worker = cpu(memory, 1e8 * speed, kGigabit);
  worker.name = name;
  worker.device = concat("cpu of speed ", speed);
  worker.machine.id = machine;
  worker.disk_bytes = disk;
  return worker;
}

World::World(const ModelLayout& layout, std::vector<Box> machines, PlanOptions plan,
             FaultOptions faults)
    : boxes(std::move(machines)),
      layout_(layout),
      plan_(std::move(plan)),
      faults_(faults),
      director_(layout, plan_, faults_, scheduler_, time_at(0)),
      lines_(boxes.size()) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread
  spdlog::set_level(std::getenv("SHOAL_TEST_LOG") != nullptr ? spdlog::level::info
                                                             : spdlog::level::off);
  for (size_t box = 0; box < lines_.size(); ++box) dial(box, kDialSeconds);
}

std::string World::address_of(size_t box) { return concat("box ", box); }

size_t World::box_of(const std::string& address) { return address.back() - '0'; }

bool World::uses(size_t box) const {
  const director::Attempt deployed = director_.deployed();
  return deployed.epoch != 0 && deployed.placement->uses(address_of(box));
}

size_t World::submit(GenerationRequest request) {
  const director::Outlook outlook = director_.outlook();
  Outcome& outcome = outcomes.emplace_back(
      Outcome{.request = request, .arrival = now, .promised_context = outlook.full_context});
  if (outlook.accepting && request.prompt.size() < outlook.accepted_context) {
    scheduler_.submit(outcomes.size(), std::move(request));
  } else {
    outcome.finish = FinishReason::kFailed;
    outcome.error = "refused: " + outlook.detail;
    outcome.end = now;
  }
  next_turn_ = now;
  return outcomes.size() - 1;
}

// ---- Machines

void World::dial(size_t box, double delay) {
  at(now + delay, [this, box, session = lines_[box].session] {
    Line& line = lines_[box];
    if (line.session != session || !boxes[box].up) return;
    line.open = true;
    director_.connected(address_of(box), box, line.process);
  });
}

void World::kill(size_t box, double unnoticed, bool link_breaks_first) {
  if (!std::exchange(boxes[box].up, false)) return;
  spdlog::info("== {:.1f}: box {} dies", now, box);
  ++lines_[box].session;
  lines_[box].held = 0;
  if (link_breaks_first && uses(box)) {
    const director::Attempt deployed = director_.deployed();
    const std::string witness = deployed.placement->addresses().front();
    if (boxes[box_of(witness)].up) {
      director_.failed(deployed.epoch, {Setback::Kind::kBrokenLink, witness, "a link broke"});
    }
  }
  at(now + unnoticed, [this, box] {
    if (boxes[box].up || !std::exchange(lines_[box].open, false)) return;
    director_.lost(address_of(box), "it died", /*dismissed=*/false);
  });
  next_turn_ = now;
}

void World::drain(size_t box) {
  if (!boxes[box].up || !lines_[box].open) return kill(box);
  spdlog::info("== {:.1f}: box {} drains", now, box);
  director_.leaving(address_of(box));
  at(now + kDrainSeconds, [this, box, session = lines_[box].session] {
    if (lines_[box].session == session) kill(box);
  });
  next_turn_ = now;
}

void World::revive(size_t box, bool new_process) {
  if (std::exchange(boxes[box].up, true)) return;
  spdlog::info("== {:.1f}: box {} is back", now, box);
  Line& line = lines_[box];
  if (new_process) ++line.process;
  // The old session's end is always heard before a new one begins.
  if (std::exchange(line.open, false))
    director_.lost(address_of(box), "it died", /*dismissed=*/false);
  dial(box, kDialSeconds);
  next_turn_ = now;
}

void World::fail_device(size_t box) {
  if (!boxes[box].up || !uses(box) || director_.state() == director::Director::State::kLoading)
    return;
  spdlog::info("== {:.1f}: the device of box {} fails", now, box);
  director_.failed(director_.deployed().epoch,
                   {Setback::Kind::kDeviceFault, address_of(box), "a bad address"});
  next_turn_ = now;
}

void World::carry_out(const Order& order) {
  const size_t box = box_of(order.worker);
  Line& line = lines_[box];
  if (order.kind == Order::Kind::kMeasurePace) {
    at(now + kSurveySeconds, [this, box, session = line.session] {
      if (lines_[box].session == session) director_.paced(address_of(box), 1 / boxes[box].slowdown);
    });
    return;
  }
  line.held = 0;
  if (order.kind == Order::Kind::kVacate) return;
  line.open = false;
  ++line.session;
  if (order.kind == Order::Kind::kRelease) boxes[box].up = false;
  if (order.kind == Order::Kind::kRestart) ++line.process;
  dial(box, order.kind == Order::Kind::kDismiss ? Seconds(faults_.backoff).count() : 1);
}

void World::measure() {
  if (std::exchange(measuring_, true)) return;
  at(now + kSurveySeconds, [this, addresses = director_.crew().all(Member::State::kUnmeasured)] {
    measuring_ = false;
    for (const std::string& address : addresses) {
      Box seen = boxes[box_of(address)];
      if (!seen.up) continue;
      if (!seen.tells_disk) seen.disk = UINT64_MAX;
      WorkerDescription own = seen.description(address);
      own.speed = cpu(0, own.speed.decode_bytes_per_second * seen.misreading).speed;
      director_.measured({own});
    }
  });
}

// ---- Plans

bool World::all_up(const Placement& placement) const {
  return std::ranges::all_of(placement.addresses(),
                             [&](const std::string& address) { return boxes[box_of(address)].up; });
}

std::optional<Setback> World::obstacle_to(const Placement& placement, bool loads) const {
  for (const std::string& address : placement.addresses()) {
    const Box& box = boxes[box_of(address)];
    const Space share = placement.space_of(address);
    if (!box.up) continue;
    if (model_changed)
      return Setback{Setback::Kind::kModelChanged, address, "the file has changed"};
    if (share.disk > box.disk) return Setback{Setback::Kind::kNoRoom, address, "no room", box.disk};
    if (loads && share.memory > std::min(box.memory, box.free_memory)) {
      return Setback{Setback::Kind::kRefusal, address, "out of memory"};
    }
  }
  return std::nullopt;
}

void World::attempt(const director::Attempt& attempt, bool loads) {
  const auto is_current = [this, attempt, loads] {
    return (loads ? director_.deployed() : director_.staged()).epoch == attempt.epoch;
  };
  at(now + kDeliverySeconds, [=, this] {
    if (!is_current()) return;
    if (const std::optional<Setback> setback = obstacle_to(*attempt.placement, loads)) {
      ++setbacks[setback->kind];
      return director_.failed(attempt.epoch, *setback);
    }
    for (size_t box = 0; loads && box < lines_.size(); ++box) {
      const bool holds = boxes[box].up && uses(box);
      lines_[box].held = holds ? attempt.placement->space_of(address_of(box)).memory : 0;
    }
    at(now + (loads ? load_seconds : 0), [=, this] {
      if (!is_current() || !all_up(*attempt.placement)) return;
      if (loads) {
        std::vector<WorkerDescription> truth;
        for (const WorkerDescription& worker : attempt.placement->workers) {
          truth.push_back(boxes[box_of(worker.name)].description(worker.name));
        }
        step_times_.emplace(layout_, truth, attempt.placement->plan);
        workers_.emplace(attempt.placement->plan.pipeline);
        for (Line& line : lines_) line.free_at = 0;
        ++epochs_run;
      }
      director_.succeeded(attempt.epoch);
    });
  });
}

// Each worker is busy with a step in turn, and reports that as the answer comes.
void World::dispatch(const Step& step) {
  director_.sent(step);
  const director::Attempt deployed = director_.deployed();
  const Placement& placement = *deployed.placement;
  std::vector<double> busy = step_times_->of(step.batch);
  double time = now;
  for (size_t place = 0; place < busy.size(); ++place) {
    if (!placement.plan.uses(place)) continue;
    const size_t box = box_of(placement.workers[place].name);
    busy[place] *= boxes[box].slowdown;
    time = lines_[box].free_at = std::max(time, lines_[box].free_at) + busy[place];
  }
  // The copy of `deployed` keeps the placement alive.
  at(time, [=, this, &placement, number = step.number, fatal = step_kills(step),
            rows = workers_->run(step)] {
    if (director_.deployed().epoch != deployed.epoch || !all_up(placement)) return;
    if (fatal) {
      const size_t box = box_of(placement.workers[placement.plan.stages.back().owner].name);
      kill(box);
      return at(now + 5, [this, box] { revive(box); });
    }
    StepTiming timing;
    for (const Stage& stage : placement.plan.stages) timing.stages.push_back(busy[stage.owner]);
    director_.answered(deployed.epoch, number, times_steps ? timing : StepTiming{});
    scheduler_.step_done(deployed.epoch, number, rows);
    for (size_t place = 0; place < busy.size(); ++place) {
      director_.worked(placement.workers[place].name, number, busy[place]);
    }
  });
}

// ---- Time

void World::turn() {
  director::Absence absence;
  for (size_t box = 0; box < lines_.size(); ++box) {
    absence.may_grow |= !boxes[box].listed;
    if (!lines_[box].open && boxes[box].listed) absence.absentee = "worker " + address_of(box);
  }
  next_turn_ = seconds_at(director_.decide(absence));
  for (const Order& order : director_.take_orders()) carry_out(order);

  const director::Attempt deployed = director_.deployed();
  const director::Attempt staged = director_.staged();
  const uint64_t was_staged = std::exchange(staged_, staged.epoch);
  if (staged.epoch != 0 && staged.epoch != was_staged) attempt(staged, /*loads=*/false);
  const bool was_running = deployed_ != 0 && deployed_ == director_.served().epoch;
  if (std::exchange(deployed_, deployed.epoch) != deployed.epoch && deployed.epoch != 0) {
    if (was_running && obstacle_to(*deployed.placement, /*loads=*/false)) ++changes_undelivered;
    attempt(deployed, /*loads=*/true);
  }
  if (director_.may_measure()) measure();
  while (director_.may_step()) {
    const std::optional<Step> step = scheduler_.next_step();
    if (!step) break;
    dispatch(*step);
  }

  for (const auto& [id, event] : scheduler_.take_events()) {
    Outcome& outcome = outcomes[id - 1];
    ASSERT_FALSE(outcome.finish) << "request " << id << " went on after its end";
    if (event.sample) outcome.answer.push_back(event.sample->token);
    outcome.finish = event.finish;
    outcome.error = event.error;
    outcome.end = now;
    if (event.finish) spdlog::info("== {:.1f}: request {} ends {}", now, id - 1, event.error);
  }
}

double World::next_event() const {
  return std::max(now, agenda_.empty() ? next_turn_ : std::min(next_turn_, agenda_.begin()->first));
}

void World::take_turn(double time) {
  now = time;
  director_.advance_to(time_at(now));
  if (!agenda_.empty() && agenda_.begin()->first <= now)
    agenda_.extract(agenda_.begin()).mapped()();
  turn();
}

void World::run_until(double time) {
  for (int idle_turns = 0; !::testing::Test::HasFatalFailure();) {
    const double next_action = agenda_.empty() ? INFINITY : agenda_.begin()->first;
    const double next = next_event();
    if (next > time) break;
    idle_turns = next < next_action && next - now < 0.01 ? idle_turns + 1 : 0;
    ASSERT_LT(idle_turns, kMostTurnsAtOnce) << "the director never rests";
    take_turn(next);
  }
  now = time;
  director_.advance_to(time_at(now));
}

void World::finish_requests(double limit) {
  const auto has_ended = [](const Outcome& outcome) { return outcome.finish.has_value(); };
  for (const double end = now + limit; now < end && !std::ranges::all_of(outcomes, has_ended);) {
    run_until(now + 10);
  }
}

}  // namespace shoal::testing
