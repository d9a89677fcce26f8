// Placing a model on workers. Pure functions of headers and measurements: any thread may call.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/planner/plan.h"
#include "engine/model/layout.h"

namespace shoal {

// How often the router has picked each expert, by layer and then by expert. A layer that has not
// been counted may be empty.
using ExpertPicks = std::vector<std::vector<uint64_t>>;

// Unless told, a plan has at least this many slots where memory allows.
inline constexpr uint32_t kLeastDefaultSlots = 8;

// It ends a refusal for want of memory or disk, if a smaller file could be the way out.
inline constexpr std::string_view kAdviceToFit = " `shoal fit` makes smaller files of a model.";

// The most tokens in a draft, unless told. Each takes memory in every slot, so drafts that nobody
// asked for are shorter.
inline constexpr uint32_t kDefaultDraftTokens = 32;
inline constexpr uint32_t kAutoDraftTokens = 16;

// Where guesses may come from. A guesser that the layout lacks is passed over, and a draft model
// goes before the MTP head.
struct DraftSources {
  bool copies = false;
  bool mtp = false;
  bool draft_model = false;
  // Whether they are given up where they would take the room of context or sequences.
  bool is_auto = false;

  static constexpr DraftSources automatic() { return {true, true, true, true}; }
  bool operator==(const DraftSources&) const = default;
};

// Those that a plan has.
DraftSources sources_of(const Pipeline& pipeline);
// As --spec-type spells them.
std::string source_names(const DraftSources& sources);

struct DraftOptions {
  DraftSources sources;
  std::optional<uint32_t> most_tokens;
  DraftRules rules;
};

// Upper limits on the snapshots of a model with slot state, which get only the memory that can be
// spared.
struct SnapshotOptions {
  uint32_t per_slot = 8;
  std::optional<uint64_t> bytes;  // over all workers
};

// A zero leaves the choice to the planner.
struct PlanOptions {
  // kAuto may reorder the workers and leave some spare. The others use them all, in order.
  Split split = Split::kAuto;
  uint32_t context_tokens = 0;  // the pool that all sequences share
  uint32_t slots = 0;           // sequences at once
  uint32_t step_tokens = 0;
  CacheType key_type = CacheType::kF16;
  CacheType value_type = CacheType::kF16;
  ExpertPicks expert_picks;  // may be empty
  Offload offload;
  uint32_t step_outputs = 0;  // rows of logits from a step, if more than one a slot are wanted
  SnapshotOptions snapshots;
  uint32_t longest_sequence = 0;  // of the open requests, whose context snapshots must not take
  DraftOptions drafts;
  uint32_t stage_workers = 0;  // in a tensor split, up to kMostPartners
  // The most pool that the planner may choose, if not the model's own context.
  std::optional<uint32_t> most_context;
  bool layers_only = false;  // rules out the other splits under kAuto
};

// Of the plans that fit, the quickest for the default workload. If there is none, throws an Error
// that gives the shortfall and what would fit.
Plan make_plan(const ModelLayout& layout, std::span<const WorkerDescription> workers,
               const PlanOptions& options);

// Whether a plan fits with the context that `options` ask for, and with none of the economies that
// `make_plan` makes where memory is short: in sequences, step size, drafts and vital snapshots.
bool fits_in_full(const ModelLayout& layout, std::span<const WorkerDescription> workers,
                  const PlanOptions& options);

// About what the model takes on one worker, with the context that is `asked` for or else a short
// one.
uint64_t modest_bytes(const ModelLayout& layout, const PlanOptions& asked);

// `workers` are those that the plan was made for.
Prediction predict(const ModelLayout& layout, std::span<const WorkerDescription> workers,
                   const Plan& plan, const Workload& workload);

// Whether `workers`, in the plan's order, have the memory and the disk for their shares of it.
bool has_room_for(const Plan& plan, std::span<const WorkerDescription> workers);

// The round trip between the workers below which kAuto would take a tensor split, with about the
// capacity of `plan`. Zero if there is none, and infinite if nothing else fits.
double tensor_split_round_trip(const ModelLayout& layout,
                               std::span<const WorkerDescription> workers,
                               const PlanOptions& options, const Plan& plan);

// In tokens a second.
struct HardwareLimits {
  double prefill = 0;
  double decode = 0;
};

// What the plan's workers would reach if they did only the matrix products, all at once and at the
// peaks that they measured, with the `streams` in one batch.
HardwareLimits hardware_limits(const ModelLayout& layout,
                               std::span<const WorkerDescription> workers, const Plan& plan,
                               uint32_t streams);

}  // namespace shoal
