#include "coordinator/director/chooser.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "coordinator/planner/memory_model.h"
#include "engine/base/error.h"

namespace shoal::director {
namespace {

// A change costs a load and a replay, and smaller gains are within the noise of a measurement.
constexpr double kClearGain = 1.1;
// With no new worker, all of a gain may come from a link that was measured at another moment.
constexpr double kClearGainAmongTheSame = 1.5;
// Quicker prompts must not be paid for by slower answers, nor the other way round.
constexpr double kLeastOverallGain = 1.03;
// A slow worker also answers late, which no prediction counts, so even a small share may cost much.
constexpr double kGainWorthASlowWorker = 1.5;
constexpr double kClearGrowthOfContext = 1.25;
// Beside other models, one that answers may be so much slower than alone, and no more. One that
// embeds is small and wanted between a chat's turns, so it takes whatever place is left.
constexpr double kMostSlowdownBesideOthers = 2;
// With so much context it has enough, whatever it could have alone.
constexpr uint32_t kEnoughBesideOthers = 32768;

std::vector<WorkerDescription> describe_now(std::span<const Candidate> candidates) {
  std::vector<WorkerDescription> workers = describe_as_usual(candidates);
  for (size_t index = 0; index < workers.size(); ++index) {
    for (const auto rate : kPlannedRates) workers[index].speed.*rate /= candidates[index].slowdown;
  }
  return workers;
}

// What was asked for, and then with less and less of it insisted on.
std::vector<PlanOptions> concessions(const ModelLayout& layout, PlanOptions options) {
  std::vector<PlanOptions> all = {options};
  if (layout.draft_model && std::exchange(options.drafts.sources.draft_model, false)) {
    all.push_back(options);
  }
  if (options.split != Split::kAuto) {
    // Whoever asks for layers may want the very bits of one worker.
    options.layers_only = std::exchange(options.split, Split::kAuto) == Split::kLayers;
    all.push_back(options);
  }
  if (options.context_tokens != 0) {
    options.most_context = std::exchange(options.context_tokens, 0);
    all.push_back(options);
  }
  if (options.slots != 0 || options.step_tokens != 0) {
    options.slots = options.step_tokens = 0;
    all.push_back(options);
  }
  return all;
}

bool gives_same_work(const Placement& one, const Placement& other) {
  // If these keep their shares, nothing is left for any other.
  return one.plan.pipeline.capacity == other.plan.pipeline.capacity &&
         std::ranges::all_of(one.addresses(), [&](const std::string& address) {
           return one.share_of(address) == other.share_of(address);
         });
}

double seconds_of(const Choice& choice) {
  return choice.best->placement->plan.prediction.seconds_with_drafts;
}

}  // namespace

std::vector<WorkerDescription> describe_as_usual(std::span<const Candidate> candidates) {
  std::vector<WorkerProfile> profiles;
  for (const Candidate& candidate : candidates) profiles.push_back(candidate.profile);
  return describe(profiles);
}

Choice Chooser::choose(std::span<const Candidate> candidates, uint32_t longest_sequence,
                       bool may_shrink) const {
  std::vector<Candidate> trusted(candidates.begin(), candidates.end());
  std::erase_if(trusted, [](const Candidate& each) { return each.distrusted; });
  std::vector<Candidate> quick = trusted;
  std::erase_if(quick, [](const Candidate& each) { return each.slowdown > 1; });

  Choice choice = fit(quick, longest_sequence, may_shrink);
  const auto widen_if_too_small = [&](Choice wider) {
    const uint32_t context = choice.context();
    if (context > longest_sequence || (choice.best && wider.context() <= context)) return;
    wider.put_off_context = std::max(choice.put_off_context, context);
    choice = std::move(wider);
  };
  if (trusted.size() > quick.size()) {
    Choice with_slow = fit(trusted, longest_sequence, may_shrink);
    if (choice.best && with_slow.best &&
        kGainWorthASlowWorker * seconds_of(with_slow) < seconds_of(choice)) {
      choice = std::move(with_slow);
    } else {
      widen_if_too_small(std::move(with_slow));
    }
  }
  if (candidates.size() > trusted.size()) {
    widen_if_too_small(fit(candidates, longest_sequence, may_shrink));
  }
  return choice;
}

Choice Chooser::fit(std::span<const Candidate> candidates, uint32_t longest_sequence,
                    bool may_shrink) const {
  Choice choice;
  if (candidates.empty()) return choice;
  const std::vector<WorkerDescription> workers = describe_now(candidates);
  for (bool as_asked = true; PlanOptions & options : concessions(layout_, options_)) {
    options.longest_sequence = longest_sequence;
    try {
      auto placement = std::make_shared<Placement>(
          Placement{workers, plan_for(workers, options), options.expert_picks});
      // An open request has a better claim to the memory than a draft model.
      const bool crowds_out =
          placement->plan.pipeline.capacity.draft_model && placement->context() <= longest_sequence;
      if (!crowds_out || !may_shrink) {
        return {.best = Proposal{std::move(placement), as_asked,
                                 std::ranges::any_of(candidates, &Candidate::limited)}};
      }
    } catch (const Error& error) {
      choice.misfit = error.what();
    }
    if (!may_shrink) break;
    as_asked = false;
  }
  return choice;
}

Plan Chooser::plan_for(std::vector<WorkerDescription> workers, const PlanOptions& options) const {
  Plan full = make_plan(layout_, workers, options);
  if (options.context_tokens != 0 || sizes_to_come_.empty()) return full;
  std::vector<size_t> all(workers.size());
  std::iota(all.begin(), all.end(), 0);
  const std::vector<Space> limits = planning::space_limits(workers, all);
  uint64_t memory = 0;
  uint64_t used = 0;
  uint64_t weights = 0;
  for (const size_t worker : all) {
    memory += limits[worker].memory;
    used += full.footprints[worker].total();
    weights += full.footprints[worker].weights;
  }
  uint64_t wanted = 0;
  for (const uint64_t bytes : sizes_to_come_) {
    if (2 * (wanted + bytes) <= memory - weights) wanted += bytes;
  }
  if (used + wanted <= memory) return full;

  for (const size_t worker : all) {
    const double share = static_cast<double>(limits[worker].memory) / static_cast<double>(memory);
    workers[worker].memory_bytes =
        limits[worker].memory - static_cast<uint64_t>(share * static_cast<double>(wanted));
  }
  try {
    Plan modest = make_plan(layout_, workers, options);
    return modest.pipeline.context_tokens > options.longest_sequence ? modest : full;
  } catch (const Error&) {
    return full;
  }
}

bool Chooser::is_crowded(const Choice& beside, const Choice& alone,
                         uint32_t longest_sequence) const {
  if (!alone.best || !beside.best) return alone.best.has_value();
  const uint32_t enough =
      std::max(std::min(alone.context() / 2, kEnoughBesideOthers), longest_sequence + 1);
  return (alone.best->as_asked && !beside.best->as_asked) ||
         beside.context() < std::min(enough, alone.context()) ||
         (layout_.config.generates() &&
          seconds_of(beside) > kMostSlowdownBesideOthers * seconds_of(alone));
}

std::optional<Proposal> Chooser::remake(const PlanBasis& basis,
                                        std::span<const Candidate> candidates) const {
  const std::vector<WorkerDescription> present = describe_as_usual(candidates);
  std::vector<WorkerDescription> workers;
  std::vector<ptrdiff_t> listed_order;
  for (const WorkerDescription& earlier : basis.workers) {
    const auto namesake = std::ranges::find(present, earlier.name, &WorkerDescription::name);
    if (namesake == present.end()) return std::nullopt;
    const ptrdiff_t place = namesake - present.begin();
    if (!candidates[place].profile.joined) listed_order.push_back(place);
    WorkerDescription& worker = workers.emplace_back(*namesake);
    worker.speed = earlier.speed;
    worker.corrections = earlier.corrections;
    worker.link = earlier.link;
    worker.peers = earlier.peers;
  }
  // Under --split, listed workers go in the order that the user gives.
  if (options_.split != Split::kAuto && !std::ranges::is_sorted(listed_order)) return std::nullopt;
  PlanOptions options = options_;
  options.expert_picks = basis.expert_picks;
  try {
    return Proposal{std::make_shared<Placement>(
        Placement{workers, plan_for(workers, options), basis.expert_picks})};
  } catch (const Error&) {
    return std::nullopt;  // it was for another model, or other options
  }
}

Verdict Chooser::compare(const Proposal& present, const Proposal& next,
                         std::span<const Candidate> candidates, uint32_t wanted_context) const {
  const Placement& before = *present.placement;
  const Placement& after = *next.placement;
  if (gives_same_work(before, after)) return {};
  if (next.as_asked && !present.as_asked && after.context() >= before.context())
    return {true, "there is room again for what was asked"};
  if (after.context() > before.context() &&
      (before.context() < wanted_context ||
       after.context() >= kClearGrowthOfContext * before.context())) {
    return {true, concat("the context grows from ", before.context(), " to ", after.context())};
  }
  for (const std::string& address : after.addresses()) {
    if (options_.split == Split::kAuto || !next.as_asked || before.uses(address)) continue;
    return {true, concat("--split ", split_name(options_.split), " uses worker ", address, " too")};
  }

  for (const Candidate& candidate : candidates) {
    const std::string& address = candidate.profile.own.name;
    if (candidate.slowdown == 1 || !before.uses(address) || after.uses(address)) continue;
    return {true, concat("worker ", address, " is slow")};
  }

  const Prediction now =
      predict(layout_, before.workers_as_in(describe_now(candidates)), before.plan, {});
  const Prediction& then = after.plan.prediction;
  const double prefill = then.prefill_tokens_per_second / now.prefill_tokens_per_second;
  const double decode = then.drafted_tokens_per_second / now.drafted_tokens_per_second;
  const bool has_newcomer = std::ranges::any_of(after.addresses(), [&](const std::string& address) {
    return std::ranges::count(before.workers, address, &WorkerDescription::name) == 0;
  });
  const bool clear =
      now.seconds_with_drafts >= kLeastOverallGain * then.seconds_with_drafts &&
      std::max(prefill, decode) >= (has_newcomer ? kClearGain : kClearGainAmongTheSame);
  return {
      clear,
      fmt::format(
          "the new one should read prompts {:.2f} times as fast, and answer {:.2f} times as fast",
          prefill, decode)};
}

bool Chooser::is_possible(const Placement& placement, std::span<const Candidate> candidates) {
  const auto is_at_hand = [&](const std::string& address) {
    return std::ranges::any_of(candidates, [&](const Candidate& candidate) {
      return candidate.profile.own.name == address && !candidate.distrusted;
    });
  };
  return std::ranges::all_of(placement.addresses(), is_at_hand) &&
         has_room_for(placement.plan, placement.workers_as_in(describe_as_usual(candidates)));
}

}  // namespace shoal::director
