// Which plan to run, and whether it is worth a change. Pure functions, on top of the planner.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/director/placement.h"
#include "coordinator/planner/planner.h"

namespace shoal::director {

// A worker that a plan may use.
struct Candidate {
  WorkerProfile profile;
  double slowdown = 1;      // how many times as long it takes as its profile says
  bool distrusted = false;  // it has failed at a share that it should have managed
  bool limited = false;     // a refusal has lowered the memory or the disk in its profile
};

struct Proposal {
  std::shared_ptr<const Placement> placement;
  bool as_asked = true;  // if not, -c, another size or --split has given way
  bool limited = false;  // whether any of the candidates was
};

struct Choice {
  std::optional<Proposal> best;
  std::string misfit;  // why there is none
  // If not zero, the context of a better plan that is too small for an open request.
  uint32_t put_off_context = 0;

  uint32_t context() const { return best ? best->placement->context() : 0; }
};

struct Verdict {
  bool change = false;
  std::string reason;  // for the log; empty if the plans are the same
};

// The layout and the options must outlive it.
class Chooser {
 public:
  Chooser(const ModelLayout& layout, const PlanOptions& options)
      : layout_(layout), options_(options) {}

  // A context that nobody asked for would fill the memory. From now on it leaves room for as many
  // models of these sizes, which ascend, as half of what the weights leave can hold.
  void leave_room_for(std::vector<uint64_t> sizes) { sizes_to_come_ = std::move(sizes); }

  // Slow workers are left out unless even so they are worth much, and distrusted ones always,
  // unless no plan without them has room for `longest_sequence`. If `may_shrink`, what was asked
  // for gives way to what fits.
  Choice choose(std::span<const Candidate> candidates, uint32_t longest_sequence,
                bool may_shrink) const;

  // The plan that `basis` gives with today's options and room, if its workers are all candidates.
  std::optional<Proposal> remake(const PlanBasis& basis,
                                 std::span<const Candidate> candidates) const;

  // Whether `next` is clearly better than `present`, judged by the candidates' speeds now. Any
  // growth of a context that is below `wanted_context` counts.
  Verdict compare(const Proposal& present, const Proposal& next,
                  std::span<const Candidate> candidates, uint32_t wanted_context) const;

  // Whether a model is so much worse off `beside` other models than `alone` that they should go.
  bool is_crowded(const Choice& beside, const Choice& alone, uint32_t longest_sequence) const;

  // Whether all of its workers are among the candidates, and still have room for their shares.
  static bool is_possible(const Placement& placement, std::span<const Candidate> candidates);

 private:
  Choice fit(std::span<const Candidate> candidates, uint32_t longest_sequence,
             bool may_shrink) const;

  Plan plan_for(std::vector<WorkerDescription> workers, const PlanOptions& options) const;

  const ModelLayout& layout_;
  const PlanOptions& options_;
  std::vector<uint64_t> sizes_to_come_;
};

// At their usual speeds, however slow they are now.
std::vector<WorkerDescription> describe_as_usual(std::span<const Candidate> candidates);

}  // namespace shoal::director
