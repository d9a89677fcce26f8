#include "coordinator/planner/auto_drafts.h"

#include <algorithm>

#include "coordinator/planner/sizing.h"
#include "engine/base/error.h"

namespace shoal::planning {
namespace {

constexpr double kMostSlowdownForDrafts = 1.02;
constexpr double kMostSlowdownIfWrong = 1.05;
// Drafts may take this part of the context.
constexpr uint32_t kContextDivisorForDrafts = 8;

uint32_t pool_of(const Plan& plan) { return plan.pipeline.capacity.pages * kPageTokens; }

bool has_room_enough(const Plan& drafting, const Plan& plain, uint32_t longest_sequence) {
  const uint32_t pool = pool_of(plain);
  uint32_t least_pool = std::max(pool - pool / kContextDivisorForDrafts, longest_sequence + 1);
  for (const uint32_t level : {kUsefulContext, kAmpleContext}) {
    if (pool >= level) least_pool = std::max(least_pool, level);
  }
  const Capacity& with = drafting.pipeline.capacity;
  const Capacity& without = plain.pipeline.capacity;
  return pool_of(drafting) >= std::min(pool, least_pool) && with.slots >= without.slots &&
         with.snapshots >= std::min(without.snapshots, kVitalSnapshots);
}

// Guesses may all be wrong, so their gain is no excuse for weights that are pushed to a slower
// worker. It may be a reason for another split.
bool is_quick_enough(const Plan& drafting, const Plan& plain) {
  const Prediction& with = drafting.prediction;
  const Prediction& without = plain.prediction;
  return with.seconds_with_drafts <= kMostSlowdownForDrafts * without.seconds_with_drafts &&
         (drafting.split != plain.split ||
          kMostSlowdownIfWrong * with.decode_tokens_per_second >= without.decode_tokens_per_second);
}

}  // namespace

Plan plan_auto_drafts(const ModelLayout& layout, PlanOptions options, const PlanMaker& make) {
  options.drafts.sources = {};
  Plan plain = make(options);
  for (const bool mtp : {true, false}) {
    if (mtp && !layout.mtp) continue;
    options.drafts.sources = {.copies = true, .mtp = mtp, .is_auto = true};
    try {
      Plan drafting = make(options);
      if (has_room_enough(drafting, plain, options.longest_sequence) &&
          is_quick_enough(drafting, plain)) {
        return drafting;
      }
    } catch (const Error&) {
      continue;  // they do not fit at all
    }
  }
  return plain;
}

}  // namespace shoal::planning
