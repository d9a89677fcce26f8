#include "coordinator/planner/planner.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "coordinator/planner/auto_drafts.h"
#include "coordinator/planner/cost_model.h"
#include "coordinator/planner/draft_forecast.h"
#include "coordinator/planner/expert_dealing.h"
#include "coordinator/planner/memory_model.h"
#include "coordinator/planner/offload_split.h"
#include "coordinator/planner/rounding.h"
#include "coordinator/planner/search.h"
#include "coordinator/planner/sizing.h"
#include "engine/base/error.h"
#include "engine/model/footprint.h"

namespace shoal {
namespace {

using namespace planning;

// Once a model overflows its GPUs, context pushes weights out of them, so it is not the most that
// would fit.
constexpr uint32_t kOverflowContext = 32768;
// Snapshots push weights off the quicker workers too. Unless they are asked for, those beyond the
// vital ones may slow a plan by only this factor.
constexpr double kMostSlowdownForSnapshots = 1.02;

constexpr uint32_t kUsualStepTokens = 512;

void validate(const WorkerDescription& worker) {
  for (const double rate :
       {worker.speed.decode_bytes_per_second, worker.speed.prefill_multiply_adds_per_second,
        worker.speed.float_multiply_adds_per_second}) {
    if (!std::isfinite(rate) || rate <= 0) fail("worker ", worker.name, " has a speed of ", rate);
  }
  for (const double seconds : {worker.speed.seconds_per_block, worker.speed.seconds_per_wait,
                               worker.speed.seconds_per_exchange}) {
    if (!std::isfinite(seconds) || seconds < 0)
      fail("worker ", worker.name, " has a delay of ", seconds, " s");
  }
  for (const CorrectionKind& kind : kCorrectionKinds) {
    const double factor = worker.corrections.*kind.factor;
    if (!std::isfinite(factor) || factor <= 0) {
      fail("worker ", worker.name, " has a correction of ", factor);
    }
  }
  const auto check = [&](const Link& link) {
    if (!std::isfinite(link.round_trip_seconds) || link.round_trip_seconds < 0 ||
        !(link.bytes_per_second >= 0)) {
      fail("worker ", worker.name, " has a link with a round trip of ", link.round_trip_seconds,
           " s and ", link.bytes_per_second, " bytes a second");
    }
  };
  check(worker.link);
  for (const auto& [peer, link] : worker.peers) check(link);
}

// By layer.
std::vector<std::vector<double>> popularities(const ModelConfig& config, const ExpertPicks& picks) {
  if (picks.size() > config.layers()) {
    fail("there are expert picks for ", picks.size(), " layers, and the model has ",
         config.layers());
  }
  std::vector<std::vector<double>> layers;
  for (const std::vector<uint64_t>& counts : picks) {
    if (!counts.empty() && counts.size() != config.moe.experts) {
      fail("layer ", layers.size(), " has picks for ", counts.size(),
           " experts, and the model has ", config.moe.experts);
    }
    layers.push_back(popularity_of(counts));
  }
  layers.resize(config.layers());
  return layers;
}

// Replaces the loads that the holdings ask for with those that they get.
void add_to_shares(const ModelSums& sums, std::span<const std::vector<double>> popularity,
                   Stage& stage, std::vector<Share>& shares) {
  const ModelConfig& config = sums.config();
  for (const auto& [worker, portion] : stage.partners) {
    shares[worker] = share_of_layers(config, stage.first_layer, stage.end_layer, portion);
  }
  if (!stage.partners.empty()) return;
  Share& owner = shares[stage.owner];
  owner.first_layer = stage.first_layer;
  owner.end_layer = stage.end_layer;
  owner.first_block = stage.first_block;
  owner.end_block = stage.end_block;
  owner.first_division = stage.first_division;
  owner.end_division = stage.end_division;
  if (stage.end_division) {
    owner.experts.merge(share_of_layers(config, stage.end_layer, stage.end_layer + 1).experts);
  }
  const std::vector<Holding> asked = stage.holdings;
  for (Holding& holding : stage.holdings) holding.load = 0;
  const uint32_t routed = sums.routed_layers(stage.first_layer, stage.end_layer);
  for (uint32_t layer = stage.first_layer; layer < stage.end_layer; ++layer) {
    if (config.experts_in(layer) == 0) continue;
    if (!stage.is_hosted(layer)) {
      owner.experts.merge(share_of_layers(config, layer, layer + 1).experts);
      continue;
    }
    std::vector<Hand> hands = deal_experts(asked, popularity[layer]);
    for (size_t index = 0; index < hands.size(); ++index) {
      Holding& holding = stage.holdings[index];
      if (holding.experts == 0) continue;
      shares[holding.worker].experts[layer] = std::move(hands[index].experts);
      holding.load += hands[index].load / (stage.hosted_fraction(routed) * routed);
    }
  }
}

CostModel costs_of(const ModelSums& sums, std::span<const WorkerDescription> workers,
                   const Plan& plan) {
  return {sums, workers, workers_of(plan.stages), plan.pipeline.capacity,
          static_cast<uint32_t>(plan.stages.size())};
}

Plan plan_exactly(const ModelSums& sums, std::span<const WorkerDescription> workers,
                  const PlanOptions& options, const Capacity& capacity) {
  const ModelConfig& config = sums.config();
  const std::vector<std::vector<double>> popularity = popularities(config, options.expert_picks);
  const std::vector<double> typical = typical_popularity(popularity);
  Plan plan{.stages = find_quickest({.sums = sums,
                                     .workers = workers,
                                     .capacity = capacity,
                                     .split = options.split,
                                     .layers_only = options.layers_only,
                                     .popularity = typical,
                                     .offload = options.offload,
                                     .stage_workers = options.stage_workers}),
            .shares = std::vector<Share>(workers.size()),
            .footprints = std::vector<Footprint>(workers.size()),
            .disk_bytes = std::vector<uint64_t>(workers.size()),
            .pipeline = {.capacity = capacity}};
  invariant(!plan.stages.empty(), "the capacity was chosen so that a plan fits");

  plan.split = has_hosts(plan.stages) ? Split::kExperts : Split::kLayers;
  if (has_partners(plan.stages)) plan.split = Split::kTensor;
  for (Stage& stage : plan.stages) add_to_shares(sums, popularity, stage, plan.shares);
  for (const size_t worker : workers_of(plan.stages)) {
    plan.footprints[worker] = footprint(sums.layout(), plan.shares[worker], capacity);
    plan.disk_bytes[worker] = space_of(sums.layout(), plan.shares[worker], capacity).disk;
  }
  const CostModel costs = costs_of(sums, workers, plan);
  for (Stage& stage : plan.stages) {
    if (!stage.partners.empty())
      stage.least_overlapped_tokens = costs.least_overlapped_tokens(stage);
  }
  const uint32_t pool = capacity.pages * kPageTokens;
  plan.pipeline.stages = static_cast<uint32_t>(plan.stages.size());
  plan.pipeline.context_tokens =
      std::min(config.context, options.context_tokens != 0 ? options.context_tokens : pool);
  plan.pipeline.costs = costs.chunk_costs(plan.stages);
  plan.pipeline.has_slot_state = sums.has_slot_state(capacity);
  plan.pipeline.takes_whole_prompts = config.is_encoder;
  plan.pipeline.draft_costs = draft_costs(costs, plan.stages);
  plan.pipeline.draft_rules = options.drafts.rules;
  plan.pipeline.draft_rules.copies = options.drafts.sources.copies && capacity.draft_tokens != 0;
  plan.snapshot_bytes = snapshot_bytes(sums, capacity);
  plan.prediction = predict_with_drafts(costs, plan.stages, {});
  return plan;
}

// Up to `most` in all, in the memory that the plan's shares leave.
void add_snapshots(const ModelLayout& layout, std::span<const WorkerDescription> workers,
                   uint32_t most, Plan& plan) {
  const std::vector<size_t> used = workers_of(plan.stages);
  const std::vector<Space> limits = space_limits(workers, used);
  Capacity& capacity = plan.pipeline.capacity;
  Capacity with_another = capacity;
  ++with_another.snapshots;
  uint64_t more = most - capacity.snapshots;
  for (const size_t worker : used) {
    const uint64_t held = plan.footprints[worker].total();
    const uint64_t each = footprint(layout, plan.shares[worker], with_another).total() - held;
    if (each != 0) more = std::min(more, (std::max(limits[worker].memory, held) - held) / each);
  }
  capacity.snapshots += static_cast<uint32_t>(more);
  for (const size_t worker : used) {
    plan.footprints[worker] = footprint(layout, plan.shares[worker], capacity);
  }
}

// With all of `capacity`, but for any snapshots that would cost speed.
Plan plan_with(const ModelSums& sums, std::span<const WorkerDescription> workers,
               const PlanOptions& options, const Capacity& capacity) {
  Plan lean = plan_exactly(sums, workers, options, with_vital_snapshots(options, capacity));
  add_snapshots(sums.layout(), workers, capacity.snapshots, lean);
  if (lean.pipeline.capacity == capacity) return lean;
  Plan full = plan_exactly(sums, workers, options, capacity);
  if (full.prediction.seconds_with_drafts >
      kMostSlowdownForSnapshots * lean.prediction.seconds_with_drafts)
    return lean;
  return full;
}

// The same, but also with a little less context, if that lets a tensor split fit and win.
Plan plan_with_up_to(const ModelSums& sums, std::span<const WorkerDescription> workers,
                     const PlanOptions& options, const Capacity& capacity) {
  Capacity smaller = capacity;
  smaller.pages =
      leave_room_for_partners(sums, workers, options, with_vital_snapshots(options, capacity))
          .pages;
  Plan plan = plan_with(sums, workers, options, smaller);
  if (plan.split == Split::kTensor || smaller == capacity) return plan;
  return plan_with(sums, workers, options, capacity);
}

// With the last worker spare. Nothing, unless that leaves the context asked for, or a useful one.
std::optional<Plan> plan_on_gpus(const ModelSums& sums, std::span<const WorkerDescription> workers,
                                 PlanOptions options) {
  const std::span<const WorkerDescription> gpus = workers.first(workers.size() - 1);
  options.offload.borrow_from_rows = 0;
  const std::optional<Capacity> capacity = find_capacity(sums, gpus, options);
  const uint32_t least =
      options.context_tokens != 0 ? 0 : std::min(kUsefulContext, sums.config().context);
  if (!capacity || capacity->pages * kPageTokens < least) return std::nullopt;
  Plan plan = plan_with_up_to(sums, gpus, options, *capacity);
  plan.shares.emplace_back();
  plan.footprints.emplace_back();
  plan.disk_bytes.emplace_back();
  return plan;
}

// The search gives a host some experts of every layer. Giving the CPU all the experts of a few
// layers makes fewer calls, which may be quicker.
Plan plan_overflow(const ModelSums& sums, std::span<const WorkerDescription> described,
                   PlanOptions options) {
  const std::vector<WorkerDescription> workers = with_gpus_served_first(described);
  Capacity capacity = choose_capacity(sums, workers, options);
  if (options.context_tokens == 0 && capacity.pages * kPageTokens > kOverflowContext) {
    options.context_tokens = kOverflowContext;
    capacity = choose_capacity(sums, workers, options);
  }
  capacity = with_vital_snapshots(options, capacity);
  Plan searched = plan_with(sums, workers, options, capacity);
  if (sums.config().moe.experts == 0 || options.split == Split::kLayers) return searched;

  const MemoryModel memory(sums, capacity);
  for (uint32_t layer = 0; layer < sums.config().layers(); ++layer) {
    if (sums.config().experts_in(layer) == 0) continue;
    options.offload.expert_layers.push_back(layer);
    if (split_as_told(sums, memory, described, options.offload).empty()) continue;
    Plan by_layers = plan_with(sums, described, options, capacity);
    if (by_layers.prediction.seconds_with_drafts < searched.prediction.seconds_with_drafts)
      return by_layers;
    break;
  }
  return searched;
}

Plan plan_as_asked(const ModelSums& sums, std::span<const WorkerDescription> workers,
                   const PlanOptions& options) {
  if (options.offload.cpu_worker.empty() || options.offload.is_told()) {
    return plan_with_up_to(sums, workers, options, choose_capacity(sums, workers, options));
  }
  std::optional<Plan> plan = plan_on_gpus(sums, workers, options);
  return plan ? std::move(*plan) : plan_overflow(sums, workers, options);
}

// A server's flags may be meant for its other models, so what cannot apply is passed over.
PlanOptions for_summaries(const ModelConfig& config, PlanOptions options) {
  options.drafts.sources = {};
  options.snapshots = {.per_slot = 0};
  options.layers_only = true;
  if (options.split != Split::kLayers) options.split = Split::kAuto;
  if (!config.is_encoder) return options;
  // It remembers nothing, so slots and pages are free, and only say how many texts go in a step.
  constexpr uint32_t kTextsAtOnce = 128;
  options.slots = kTextsAtOnce;
  options.context_tokens = kTextsAtOnce * round_up(config.context + 1, kPageTokens);
  options.step_tokens =
      std::max(options.step_tokens != 0 ? options.step_tokens : kUsualStepTokens, config.context);
  return options;
}

// Throws an Error for what no memory would mend.
PlanOptions checked_options(const ModelConfig& config, std::span<const WorkerDescription> workers,
                            const PlanOptions& asked) {
  const PlanOptions options = config.generates() ? asked : for_summaries(config, asked);
  if (workers.empty()) fail("there are no workers to plan for");
  for (const WorkerDescription& worker : workers) validate(worker);
  if (options.split == Split::kExperts && config.moe.experts == 0) {
    fail("--split experts needs a model with routed experts, and this ", config.architecture,
         " model has none; use --split layers");
  }
  if (options.stage_workers > kMostPartners) {
    fail("a stage can have up to ", kMostPartners, " workers, not ", options.stage_workers);
  }
  PlanOptions in_force = options;
  // Either side may have been lost.
  if (workers.size() == 1 || workers.back().name != in_force.offload.cpu_worker) {
    in_force.offload = {};
  }
  return in_force;
}

}  // namespace

DraftSources sources_of(const Pipeline& pipeline) {
  const Capacity& capacity = pipeline.capacity;
  return {pipeline.draft_rules.copies, capacity.mtp, capacity.draft_model};
}

std::string source_names(const DraftSources& sources) {
  if (sources.is_auto) return "auto";
  std::string names;
  const auto add = [&](const char* name) { names += concat(names.empty() ? "" : ",", name); };
  if (sources.draft_model) add("draft-simple");
  if (sources.mtp) add("draft-mtp");
  if (sources.copies) add("ngram-mod");
  return names.empty() ? "none" : names;
}

Plan make_plan(const ModelLayout& layout, std::span<const WorkerDescription> workers,
               const PlanOptions& options) {
  const PlanOptions in_force = checked_options(layout.config, workers, options);
  const ModelSums sums(layout);
  const auto make = [&](const PlanOptions& asked) {
    return plan_with_rounding(layout, workers, [&](std::span<const WorkerDescription> left) {
      return plan_as_asked(sums, left, asked);
    });
  };
  // Whoever names a draft model has asked for it.
  const DraftSources& sources = in_force.drafts.sources;
  if (!sources.is_auto || (sources.draft_model && layout.draft_model)) return make(in_force);
  return plan_auto_drafts(layout, in_force, make);
}

bool fits_in_full(const ModelLayout& layout, std::span<const WorkerDescription> workers,
                  const PlanOptions& options) {
  const PlanOptions in_force = checked_options(layout.config, workers, options);
  const ModelSums sums(layout);
  if (!full_capacity(sums, workers, in_force)) return false;
  const auto rounds = [](const WorkerDescription& each) { return each.allocation_granule != 0; };
  if (std::ranges::none_of(workers, rounds)) return true;
  // What a GPU's driver adds depends on the plan.
  struct NoRoom {};
  try {
    plan_with_rounding(layout, workers, [&](std::span<const WorkerDescription> left) {
      const std::optional<Capacity> capacity = full_capacity(sums, left, in_force);
      if (!capacity) throw NoRoom();
      return plan_exactly(sums, left, in_force, *capacity);
    });
  } catch (const NoRoom&) {
    return false;
  }
  return true;
}

uint64_t modest_bytes(const ModelLayout& layout, const PlanOptions& asked) {
  const PlanOptions options =
      layout.config.generates() ? asked : for_summaries(layout.config, asked);
  const uint32_t context = options.context_tokens != 0
                               ? options.context_tokens
                               : std::min(kUsefulContext, layout.config.context);
  const uint32_t slots = options.slots != 0 ? options.slots : kLeastDefaultSlots;
  const Capacity capacity{
      .pages = ceil_div(context, kPageTokens),
      .slots = slots,
      .step_tokens = options.step_tokens != 0 ? options.step_tokens : kUsualStepTokens,
      .step_outputs = slots};
  return footprint(layout, whole_share(layout.config), capacity).total();
}

Prediction predict(const ModelLayout& layout, std::span<const WorkerDescription> workers,
                   const Plan& plan, const Workload& workload) {
  if (workload.prompt_tokens == 0 || workload.streams == 0) {
    fail("a workload needs at least one stream, with a prompt of at least one token");
  }
  const ModelSums sums(layout);
  return predict_with_drafts(costs_of(sums, workers, plan), plan.stages, workload);
}

bool has_room_for(const Plan& plan, std::span<const WorkerDescription> workers) {
  const std::vector<size_t> used = workers_of(plan.stages);
  const std::vector<Space> limits = space_limits(workers, used);
  return std::ranges::all_of(
      used, [&](size_t worker) { return plan.space_of(worker).fits_in(limits[worker]); });
}

double tensor_split_round_trip(const ModelLayout& layout,
                               std::span<const WorkerDescription> workers,
                               const PlanOptions& options, const Plan& plan) {
  constexpr double kPrecision = 1.02;
  const ModelSums sums(layout);
  std::vector<WorkerDescription> linked(workers.begin(), workers.end());
  const Capacity lean = with_vital_snapshots(options, plan.pipeline.capacity);
  const Problem problem{.sums = sums,
                        .workers = linked,
                        .capacity = leave_room_for_partners(sums, workers, options, lean),
                        .offload = options.offload,
                        .stage_workers = options.stage_workers};
  const auto wins_at = [&](double round_trip) {
    for (size_t one = 0; one < workers.size(); ++one) {
      for (size_t other = 0; other < workers.size(); ++other) {
        linked[one].peers[other] = {round_trip, link_between(workers, one, other).bytes_per_second};
      }
    }
    return has_partners(find_quickest(problem));
  };
  double wins = 1e-6;
  double loses = 1;
  if (!wins_at(wins)) return 0;
  if (wins_at(loses)) return INFINITY;
  while (loses > kPrecision * wins) {
    const double middle = std::sqrt(wins * loses);
    (wins_at(middle) ? wins : loses) = middle;
  }
  return wins;
}

HardwareLimits hardware_limits(const ModelLayout& layout,
                               std::span<const WorkerDescription> workers, const Plan& plan,
                               uint32_t streams) {
  double bytes_per_second = 0;
  double multiply_adds_per_second = 0;
  for (const size_t worker : workers_of(plan.stages)) {
    bytes_per_second += workers[worker].speed.peak_bytes_per_second;
    multiply_adds_per_second += workers[worker].speed.peak_multiply_adds_per_second;
  }
  const ModelSums sums(layout);
  const LayerSums model = sums.whole();
  const MoeConfig& moe = layout.config.moe;
  const double multiply_adds =
      model.unrouted().multiply_adds() + moe.experts_used * model.expert.multiply_adds();
  const double bytes = model.unrouted().bytes + sums.head().bytes +
                       experts_read(moe.experts, moe.experts_used, streams) * model.expert.bytes;
  return {
      .prefill = multiply_adds_per_second / multiply_adds,
      .decode = std::min(streams * bytes_per_second / bytes,
                         multiply_adds_per_second / (multiply_adds + sums.head().multiply_adds()))};
}

}  // namespace shoal
