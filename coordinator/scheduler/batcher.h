// What goes into a step. A running sequence is a stream while it goes a token at a time, and a
// prompt while it has more than one to send, as it does again after a preemption or in a new epoch.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/scheduler/cache_manager.h"
#include "coordinator/scheduler/draft_policy.h"
#include "coordinator/scheduler/pipeline.h"
#include "coordinator/scheduler/sample_requests.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/step.h"
#include "coordinator/scheduler/step_builder.h"
#include "coordinator/scheduler/steps_in_flight.h"

namespace shoal {

// Chooses which running sequences go in the next step, and how many rows each one gets. Its steps
// count on the earlier ones having reached the last stage, so once one may not have, begin a new
// batcher. One thread at a time may call.
class Batcher {
 public:
  Batcher() = default;
  explicit Batcher(const Pipeline& pipeline);

  // Adds the step to `in_flight`. None if the pipeline is full, or no sequence is ready.
  std::optional<Step> next_step(Sequences& running, CacheManager& cache, StepsInFlight& in_flight);

  void set_costs(const ChunkCosts& chunks, const DraftCosts& drafts) {
    pipeline_.costs = chunks;
    pipeline_.draft_costs = drafts;
  }

  // For as many streams as there were at the last call of `next_step`.
  const DraftPolicy& draft_policy() const { return draft_policy_; }

 private:
  struct Ready {
    std::vector<Sequence*> streams;
    std::vector<Sequence*> prompts;  // eldest first
  };

  uint32_t count_streams(const Sequences& running, const Sequence* suspect) const;
  Ready find_ready(Sequences& running, const Sequence* suspect, bool has_page) const;
  void add_streams(StepBuilder& step, std::vector<Sequence*> streams, uint32_t most_streams,
                   uint32_t rows, CacheManager& cache) const;
  void add_prompts(StepBuilder& step, std::vector<Sequence*> prompts, bool beside_streams);
  void add_whole_prompts(StepBuilder& step, std::span<Sequence* const> prompts) const;
  void add_segment(StepBuilder& step, Sequence& sequence, uint32_t end) const;

  Pipeline pipeline_;
  DraftPolicy draft_policy_;
  SampleRequests sample_requests_;
  double most_backlog_ = 0;  // the most work of prompts at once, since there last were none
};

}  // namespace shoal
