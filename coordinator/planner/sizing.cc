#include "coordinator/planner/sizing.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/planner/cost_model.h"
#include "coordinator/planner/memory_model.h"
#include "coordinator/planner/search.h"
#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "engine/base/size_text.h"
#include "engine/model/footprint.h"

namespace shoal::planning {
namespace {

constexpr uint32_t kContextGrain = 256;

constexpr uint32_t kDefaultSlotsPerWorker = 2;
constexpr uint32_t kLeastDefaultStepTokens = 512;
constexpr uint32_t kMostDefaultStepTokens = 2048;
// A full step is at least this many times the work of reading the weights for it.
constexpr double kOverheadsPerStep = 4;

// Unless told, snapshots take no more than this, nor than this part of the workers' memory.
constexpr uint64_t kMostSnapshotBytes = uint64_t{8} << 30;
constexpr uint64_t kSnapshotMemoryDivisor = 10;
constexpr uint64_t kMostSnapshots = 4096;
// Guesses that a step has rows of logits for, unless one draft is longer. More streams than can
// share these gain little from drafts.
constexpr uint32_t kMostDraftOutputs = 64;

// Where memory is short, the default slots and step size are divided by these in turn.
struct Economy {
  uint32_t slots;
  uint32_t step_tokens;
};
constexpr Economy kEconomies[] = {{1, 1}, {2, 2}, {4, 4}, {UINT32_MAX, 8}};

// The least number up to `most` for which `holds`, as it does for all above; or else `most + 1`.
uint64_t least_where(uint64_t most, const auto& holds) {
  uint64_t low = 0;
  for (uint64_t high = most + 1; low < high;) {
    const uint64_t middle = std::midpoint(low, high);
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

Problem with_context(Problem problem, uint32_t tokens) {
  problem.capacity.pages = static_cast<uint32_t>(ceil_div<uint64_t>(tokens, kPageTokens));
  return problem;
}

Problem by_layers(Problem problem) {
  problem.layers_only = true;
  return problem;
}

// Zero if none fits.
uint32_t most_context(const Problem& problem, uint32_t limit) {
  const auto cut = [&](uint64_t grains) {
    return std::min(limit,
                    round_up(limit, kContextGrain) - static_cast<uint32_t>(grains) * kContextGrain);
  };
  const auto fits = [&](uint64_t grains) { return any_fits(with_context(problem, cut(grains))); };
  return fits(0) ? limit : cut(least_where((limit - 1) / kContextGrain, fits));
}

// What a context that was not asked for may shrink to: by a quarter, if that leaves it ample, or
// useful, as it was.
uint32_t least_context(uint32_t context) {
  const uint32_t level = context >= kAmpleContext ? kAmpleContext : kUsefulContext;
  return std::min(context, std::max(level, round_up(context - context / 4, kContextGrain)));
}

void add_drafts(const ModelLayout& layout, const DraftOptions& drafts, Capacity& capacity) {
  const DraftSources& sources = drafts.sources;
  uint32_t most =
      drafts.most_tokens.value_or(sources.is_auto ? kAutoDraftTokens : kDefaultDraftTokens);
  if (most == 0) return;
  capacity.draft_model = sources.draft_model && layout.draft_model;
  capacity.mtp = sources.mtp && layout.mtp && !capacity.draft_model;
  if (!capacity.has_guesser() && !sources.copies) return;
  if (capacity.draft_model) most = std::min(most, kMaxDraftModelTokens);
  capacity.draft_tokens = most;
  capacity.step_outputs += std::min(capacity.slots * most, std::max(kMostDraftOutputs, most));
}

class Sizer {
 public:
  Sizer(const ModelSums& sums, std::span<const WorkerDescription> workers, PlanOptions options)
      : sums_(sums), workers_(workers), options_(std::move(options)), all_(workers.size()) {
    std::iota(all_.begin(), all_.end(), 0);
  }

  std::optional<Capacity> choose() const {
    const uint32_t useful = std::min(kUsefulContext, context_limit());
    std::optional<Capacity> chosen;
    for (const Economy& economy : kEconomies) {
      const Problem problem = problem_with(economy);
      if (options_.context_tokens != 0) {
        if (any_fits(problem)) return with_snapshots(problem.capacity);
      } else if (const uint32_t context = default_context(problem); context != 0) {
        chosen = with_context(problem, context).capacity;
        if (context >= useful) break;
      }
    }
    if (!chosen) return std::nullopt;
    return with_snapshots(*chosen);
  }

  std::optional<Capacity> without_economy() const {
    Problem problem = problem_with(kEconomies[0]);
    problem.capacity.snapshots = snapshots_wanted(problem.capacity);
    problem.capacity = with_vital_snapshots(options_, problem.capacity);
    return any_fits(problem) ? std::optional(problem.capacity) : std::nullopt;
  }

  Capacity with_room_for_partners(const Capacity& capacity) const {
    if (options_.context_tokens != 0 || options_.split != Split::kAuto) return capacity;
    Problem problem = problem_of(capacity);
    problem.split = Split::kTensor;
    const uint32_t context = capacity.pages * kPageTokens;
    const uint32_t room = most_context(problem, context);
    const bool enough = room >= least_context(context) && room > options_.longest_sequence;
    return enough ? with_context(problem, room).capacity : capacity;
  }

  [[noreturn]] void refuse() const {
    refuse_if_only_disks_lack();
    const Problem least = problem_with(std::end(kEconomies)[-1]);
    const uint64_t needed =
        MemoryModel(sums_, least.capacity).with_experts(0, sums_.config().layers()).memory;
    const uint64_t missing = missing_on_each_worker(least, 2 * needed);
    const bool one = workers_.size() == 1;
    fail("the model does not fit",
         options_.offload.is_told() ? " where -ngl, --n-cpu-moe or -ot put it" : "", ": with ",
         least.capacity.pages * kPageTokens, " tokens of context for ", least.capacity.slots,
         least.capacity.slots == 1 ? " sequence" : " sequences", " it takes ", text(needed),
         least.capacity.draft_model ? " with the draft model" : "",
         one ? ", and the worker has "
             : concat(" undivided, and the ", workers_.size(), " workers have "),
         text(total_memory()), "; ", one ? "it is " : "each is ", text(missing), " short. ",
         advice(least, missing), size_that_would_fit(least, missing) != 0 ? kAdviceToFit : "");
  }

 private:
  static std::string text(uint64_t bytes) { return size_text(static_cast<double>(bytes)); }

  uint32_t context_limit() const { return options_.most_context.value_or(sums_.config().context); }

  uint64_t total_memory() const {
    uint64_t bytes = 0;
    for (const Space& limit : space_limits(workers_, all_)) bytes += limit.memory;
    return bytes;
  }

  void refuse_if_only_disks_lack() const {
    std::vector<WorkerDescription> roomy(workers_.begin(), workers_.end());
    std::string rooms;
    for (WorkerDescription& worker : roomy) {
      const uint64_t bytes = std::exchange(worker.disk_bytes, UINT64_MAX);
      if (bytes != UINT64_MAX)
        rooms += concat(", worker ", worker.name, " can store ", text(bytes));
    }
    if (rooms.empty() || !Sizer(sums_, roomy, options_).choose()) return;
    const Share whole = whole_share(sums_.config());
    const uint64_t table = table_of(sums_.layout(), whole).bytes();
    fail("the model does not fit on the workers' disks: its weights take ",
         text(weight_bytes(sums_.layout(), whole, /*mtp=*/false) + table),
         table != 0 ? concat(" (", text(table), " of that is the n-gram table, which only a ",
                             "tensor split divides)")
                    : "",
         sums_.layout().draft_model ? " beside the draft model's" : "", rooms,
         ". Free some space, raise --cache-size, or use --model-dir.", kAdviceToFit);
  }

  // With the context that was asked for, or else the least that is any use.
  Problem problem_with(const Economy& economy) const {
    const auto workers = static_cast<uint32_t>(workers_.size());
    const uint32_t slots = std::max(kLeastDefaultSlots, kDefaultSlotsPerWorker * workers);
    Capacity capacity{
        .slots = options_.slots != 0 ? options_.slots : std::max(1U, slots / economy.slots),
        .key_type = options_.key_type,
        .value_type = options_.value_type,
        .borrow_from_rows = options_.offload.borrow_from_rows};
    const double overhead = CostModel(sums_, workers_, all_, capacity, 1).chunk_costs().overhead;
    const uint32_t step_tokens = std::bit_ceil(static_cast<uint32_t>(std::clamp<double>(
        kOverheadsPerStep * overhead, kLeastDefaultStepTokens, kMostDefaultStepTokens)));
    capacity.step_tokens =
        options_.step_tokens != 0
            ? options_.step_tokens
            : std::max(std::max(step_tokens, capacity.borrow_from_rows) / economy.step_tokens,
                       capacity.slots);
    capacity.step_outputs = std::max(capacity.slots, options_.step_outputs);
    add_drafts(sums_.layout(), options_.drafts, capacity);
    capacity.step_outputs = std::min(capacity.step_outputs, capacity.step_tokens);
    const Problem problem =
        with_context(problem_of(capacity), options_.context_tokens != 0
                                               ? options_.context_tokens
                                               : std::min(kContextGrain, sums_.config().context));
    validate(sums_.config(), {}, problem.capacity);
    return problem;
  }

  Problem problem_of(const Capacity& capacity) const {
    return {.sums = sums_,
            .workers = workers_,
            .capacity = capacity,
            .split = options_.split,
            .layers_only = options_.layers_only,
            .offload = options_.offload,
            .stage_workers = options_.stage_workers};
  }

  uint32_t snapshots_wanted(const Capacity& capacity) const {
    const uint64_t each = snapshot_bytes(sums_, capacity);
    if (each == 0) return 0;
    const uint64_t bytes = options_.snapshots.bytes.value_or(
        std::min(kMostSnapshotBytes, total_memory() / kSnapshotMemoryDivisor));
    return static_cast<uint32_t>(std::min(
        {bytes / each, uint64_t{options_.snapshots.per_slot} * capacity.slots, kMostSnapshots}));
  }

  // Snapshots take what `capacity` leaves, and some of a context that was not asked for. They are
  // no reason for another split than by layers.
  Capacity with_snapshots(const Capacity& capacity) const {
    const uint32_t wanted = snapshots_wanted(capacity);
    if (wanted == 0) return capacity;
    const uint32_t context = capacity.pages * kPageTokens;
    if (options_.context_tokens == 0) {
      const Capacity smaller = with_snapshots(capacity, wanted, least_context(context));
      if (options_.longest_sequence < smaller.pages * kPageTokens) return smaller;
    }
    return with_snapshots(capacity, wanted, context);
  }

  Capacity with_snapshots(const Capacity& capacity, uint32_t wanted, uint32_t least) const {
    const uint32_t context = capacity.pages * kPageTokens;
    Problem problem = problem_of(capacity);
    problem.layers_only = any_fits(by_layers(problem));
    const auto fits_without = [&](uint64_t fewer) {
      problem.capacity.snapshots = wanted - static_cast<uint32_t>(fewer);
      return any_fits(with_context(problem, least));
    };
    const uint64_t fewer = fits_without(0) ? 0 : least_where(wanted - 1, fits_without);
    problem.capacity.snapshots = wanted - static_cast<uint32_t>(fewer);
    return with_context(problem, std::max(least, most_context(problem, context))).capacity;
  }

  uint32_t default_context(const Problem& problem) const {
    const uint32_t limit = context_limit();
    const uint32_t context = most_context(by_layers(problem), limit);
    return context >= std::min(kAmpleContext, limit) ? context : most_context(problem, limit);
  }

  // Throws if `enough` is not, since then memory is not what lacks.
  uint64_t missing_on_each_worker(Problem problem, uint64_t enough) const {
    constexpr uint64_t kGrain = (1 << 20) / 10;  // as it is printed
    const std::vector<Space> limits = space_limits(workers_, all_);
    std::vector<WorkerDescription> grown(workers_.begin(), workers_.end());
    problem.workers = grown;
    const uint64_t most = ceil_div(enough, kGrain);
    const uint64_t grains = least_where(most, [&](uint64_t more) {
      for (const size_t worker : all_) {
        grown[worker].memory_bytes = limits[worker].memory + more * kGrain;
        grown[worker].disk_bytes = UINT64_MAX;
        grown[worker].machine.memory_bytes = 0;
      }
      return any_fits(problem);
    });
    if (grains > most) {
      const ModelConfig& config = sums_.config();
      fail("--split ", split_name(options_.split), " uses every worker, and the model's ",
           config.layers(), " layers",
           options_.split == Split::kExperts ? concat(" of ", config.moe.experts, " experts") : "",
           " cannot be divided among ", workers_.size(), "; use fewer workers, or --split auto");
    }
    return grains * kGrain;
  }

  // The first way out that works, from the least painful on.
  std::string advice(const Problem& least, uint64_t missing) const {
    const auto fits = [&](const PlanOptions& options) {
      return Sizer(sums_, workers_, options).choose().has_value();
    };
    PlanOptions other = options_;
    other.split = Split::kAuto;
    if (options_.split != Split::kAuto && fits(other)) return "It would fit with --split auto.";

    if (const uint32_t context = most_context(least, least.capacity.pages * kPageTokens)) {
      return concat("It would fit with -c ", context, ".");
    }
    other = options_;
    other.offload = {};
    if (options_.offload.is_told() && fits(other)) return "It would fit without those flags.";

    other = options_;
    other.drafts.sources = {};
    if (least.capacity.draft_model && fits(other)) return "It would fit without the draft model.";

    other = options_;
    other.context_tokens = other.slots = other.step_tokens = 0;
    if (const std::optional<Capacity> capacity = Sizer(sums_, workers_, other).choose()) {
      return concat("It would fit with -c ", capacity->pages * kPageTokens, " -np ",
                    capacity->slots, ".");
    }
    const uint64_t size = size_that_would_fit(least, missing);
    return concat("Add memory or workers",
                  size != 0 ? ", or use a file of up to about " + text(size) : "", ".");
  }

  // Of the weights. Zero if the rest takes all the memory.
  uint64_t size_that_would_fit(const Problem& least, uint64_t missing) const {
    const Share whole = whole_share(sums_.config());
    const uint64_t weights = footprint(sums_.layout(), whole, least.capacity).weights;
    return weights - std::min(weights, missing * workers_.size());
  }

  const ModelSums& sums_;
  std::span<const WorkerDescription> workers_;
  PlanOptions options_;
  std::vector<size_t> all_;
};

}  // namespace

uint64_t snapshot_bytes(const ModelSums& sums, Capacity capacity) {
  if (!sums.has_slot_state(capacity)) return 0;
  const Share whole{0, sums.config().layers()};
  const uint64_t before = footprint(sums.layout(), whole, capacity).total();
  ++capacity.snapshots;
  return footprint(sums.layout(), whole, capacity).total() - before;
}

std::optional<Capacity> find_capacity(const ModelSums& sums,
                                      std::span<const WorkerDescription> workers,
                                      const PlanOptions& options) {
  return Sizer(sums, workers, options).choose();
}

Capacity with_vital_snapshots(const PlanOptions& options, Capacity capacity) {
  if (!options.snapshots.bytes) capacity.snapshots = std::min(capacity.snapshots, kVitalSnapshots);
  return capacity;
}

std::optional<Capacity> full_capacity(const ModelSums& sums,
                                      std::span<const WorkerDescription> workers,
                                      const PlanOptions& options) {
  return Sizer(sums, workers, options).without_economy();
}

Capacity choose_capacity(const ModelSums& sums, std::span<const WorkerDescription> workers,
                         const PlanOptions& options) {
  const Sizer sizer(sums, workers, options);
  const std::optional<Capacity> capacity = sizer.choose();
  if (!capacity) sizer.refuse();
  return *capacity;
}

Capacity leave_room_for_partners(const ModelSums& sums, std::span<const WorkerDescription> workers,
                                 const PlanOptions& options, const Capacity& capacity) {
  return Sizer(sums, workers, options).with_room_for_partners(capacity);
}

}  // namespace shoal::planning
