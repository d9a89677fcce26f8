#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "engine/runtime/shard.h"
#include "engine/sampling/sampling_memory.h"
#include "worker/partner_links.h"
#include "worker/peer_link.h"
#include "worker/remote_experts.h"
#include "worker/turns.h"

namespace shoal::worker {

// A shard's place in one epoch's pipeline: runs its layers, then passes the step on or samples.
class Stage {
 public:
  // Dials the next stage, and the expert hosts or the partners. Throws an Error if they do not suit
  // the share. A host that `waits_for_device` is away from its sockets for most of a step.
  Stage(const LinkContext& context, Shard& shard, const ModelLayout& layout, const Share& share,
        const v1::Load& load, bool waits_for_device);

  // Whether a step of this number is yet to run.
  bool expects(uint64_t number) const { return !last_step_ || number > *last_step_; }

  // Whether it speaks for the stage. Of partners, only the first does.
  bool is_owner() const { return !partners_ || partners_->rank() == 0; }

  using Answer = std::function<void(v1::StepResult)>;

  // Returns a result if the step ends here, as one that fails does. A last stage may give an early
  // one to `answer_early` before that. Throws only Abandoned.
  std::optional<v1::StepResult> run(v1::Step step, const Answer& answer_early);

  // For handlers: sums that came on a link that another worker dialled.
  void deliver(v1::PartialSums& sums) {
    if (partners_) partners_->deliver(sums);
  }

 private:
  Peers peers() { return {experts_ ? &*experts_ : nullptr, partners_ ? &*partners_ : nullptr}; }
  void pass_on(v1::Step step, std::span<const float> activations);
  v1::StepResult sample(const v1::Step& step, const Batch& batch, const Answer& answer_early);
  v1::StepResult result_of(const v1::Step& step, std::span<const Draw> draws) const;
  double seconds_so_far() const {
    return std::chrono::duration<double>(taker_.own_time() - began_).count();
  }

  const Turns::Taker& taker_;
  Shard& shard_;
  const ModelConfig& config_;
  std::string name_;
  bool has_head_;
  bool needs_pump_;
  SamplingMemory sampling_memory_;
  std::optional<RemoteExperts> experts_;
  std::optional<PartnerLinks> partners_;
  std::optional<PeerLink> next_;
  std::optional<uint64_t> last_step_;
  Clock::time_point began_;  // on that step
};

}  // namespace shoal::worker
