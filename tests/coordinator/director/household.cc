#include "tests/coordinator/director/household.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

namespace shoal::testing {
namespace {

constexpr int kMostTurnsOfAll = 1000;

}  // namespace

bool Household::Call::is_answered() const {
  return outcome.finish && outcome.finish != FinishReason::kFailed &&
         outcome.answer == expected_answer(request, 1024);
}

Household::Household(const std::vector<Box>& boxes, const std::vector<Model>& models,
                     uint32_t most_loaded)
    : residency(most_loaded) {
  for (const Model& model : models) {
    const PlanOptions plan = small_plan(model.context, model.split);
    World& world = worlds.emplace_back(*model.layout, boxes, plan);
    world.times_steps = false;
    const size_t index = residency.add(concat("model ", worlds.size() - 1), model.rules,
                                       modest_bytes(*model.layout, plan));
    residency.attach(index, world.director());
  }
}

const Household::Call& Household::ask(size_t model, GenerationRequest request,
                                      std::function<void()> then) {
  calls.push_back(
      {.model = model, .request = std::move(request), .arrival = now, .then = std::move(then)});
  residency.visit(calls.size(), model);
  next_turn_ = now;
  return calls.back();
}

void Household::kill(size_t box, double unnoticed) {
  for (World& world : worlds) world.kill(box, unnoticed);
}

void Household::revive(size_t box) {
  for (World& world : worlds) world.revive(box);
}

bool Household::holds_memory(size_t model) const {
  const World& world = worlds[model];
  for (size_t box = 0; box < world.boxes.size(); ++box) {
    if (world.memory_held(box) > 0) return true;
  }
  return false;
}

void Household::run_until(double time) {
  next_turn_ = now;
  for (int turns_at_once = 0; !::testing::Test::HasFatalFailure();) {
    double next = agenda_.empty() ? next_turn_ : std::min(next_turn_, agenda_.begin()->first);
    for (const World& world : worlds) next = std::min(next, world.next_event());
    if (next > time) break;
    turns_at_once = next - now < 1e-4 ? turns_at_once + 1 : 0;
    ASSERT_LT(turns_at_once, kMostTurnsOfAll) << "the models never rest";
    now = std::max(now, next);
    turn();
  }
  now = time;
  for (World& world : worlds) world.now = time;
}

void Household::turn() {
  for (size_t model = 0; model < worlds.size(); ++model) {
    residency.brief(model);
    worlds[model].take_turn(now);
  }
  check_memory();
  end_calls();
  if (!agenda_.empty() && agenda_.begin()->first <= now)
    agenda_.extract(agenda_.begin()).mapped()();

  const auto is_served = [this](VisitId id) { return is_loaded(calls[id - 1].model); };
  const auto served_before = std::ranges::count_if(inside_, is_served);
  next_turn_ = seconds_at(residency.decide(time_at(now)));
  if (std::ranges::count_if(inside_, is_served) < served_before) ++unloaded_under_requests;
  for (const director::Residency::Entry& entry : residency.take_entries()) let_in(entry);
}

void Household::let_in(const director::Residency::Entry& entry) {
  Call& call = calls[entry.visit - 1];
  call.entry = now;
  if (entry.refusal.empty()) {
    call.place = worlds[call.model].submit(call.request);
    inside_.push_back(entry.visit);
    return;
  }
  call.outcome = {.finish = FinishReason::kFailed, .error = entry.refusal, .end = now};
  if (call.then) at(now, call.then);
}

void Household::end_calls() {
  std::erase_if(inside_, [this](VisitId id) {
    Call& call = calls[id - 1];
    const Outcome& outcome = worlds[call.model].outcomes[*call.place];
    if (!outcome.finish) return false;
    call.outcome = outcome;
    residency.leave(id, time_at(now));
    if (call.then) at(now, call.then);
    return true;
  });
}

void Household::check_memory() const {
  const std::vector<Box>& boxes = worlds.front().boxes;
  for (size_t box = 0; box < boxes.size(); ++box) {
    uint64_t held = 0;
    for (const World& world : worlds) held += world.memory_held(box);
    ASSERT_LE(held, boxes[box].memory) << "box " << box << " at " << now;
  }
}

}  // namespace shoal::testing
