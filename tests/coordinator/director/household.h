// Several simulated models on the same made-up machines, under the real Residency.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/director/residency.h"
#include "tests/coordinator/director/world.h"

namespace shoal::testing {

// Each model has a World of its own. It fails the test if their shares ever overfill a box.
class Household {
 public:
  struct Model {
    const ModelLayout* layout = &small_model(false);
    uint32_t context = 1024;  // zero for as much as fits
    Split split = Split::kAuto;
    StayRules rules{.is_pinned = false};
  };

  // A client's request, from the gateway's door to its end.
  struct Call {
    size_t model = 0;
    GenerationRequest request;
    double arrival = 0;
    std::function<void()> then;
    std::optional<size_t> place;  // among its world's outcomes, once it is let in
    double entry = 0;
    Outcome outcome;  // once it has ended

    bool is_answered() const;
  };

  Household(const std::vector<Box>& boxes, const std::vector<Model>& models,
            uint32_t most_loaded = 0);

  void at(double time, std::function<void()> action) { agenda_.emplace(time, std::move(action)); }
  // `then` is called when it has ended.
  const Call& ask(size_t model, GenerationRequest request, std::function<void()> then = {});
  void kill(size_t box, double unnoticed = 0);
  void revive(size_t box);

  void run_until(double time);
  void run_for(double seconds) { run_until(now + seconds); }
  bool is_loaded(size_t model) const { return residency.presence(model) == Presence::kLoaded; }
  bool holds_memory(size_t model) const;

  director::Residency residency;
  std::deque<World> worlds;
  std::deque<Call> calls;  // a visit's id is its place here, from one
  double now = 0;
  int unloaded_under_requests = 0;

 private:
  void turn();
  void let_in(const director::Residency::Entry& entry);
  void end_calls();
  void check_memory() const;

  std::multimap<double, std::function<void()>> agenda_;
  std::vector<VisitId> inside_;
  double next_turn_ = 0;
};

}  // namespace shoal::testing
