#include "coordinator/planner/cost_model.h"

#include <algorithm>
#include <cmath>

#include "coordinator/planner/slowest_host.h"

namespace shoal::planning {
namespace {

// A stage's own handling of a step, and an owner's of one call to a host and its answer.
constexpr double kSecondsPerStep = 50e-6;
constexpr double kSecondsPerCall = 25e-6;

// A partner's handling of an exchange with one other, beyond what a probe with warm caches shows.
constexpr double kSecondsPerExchange = 30e-6;
constexpr double kCopiedBytesPerSecond = 1.5e9;
// Chance holds up now one partner and now another.
constexpr double kPartnersSlowdown = 1.05;
constexpr uint32_t kLeastOverlappedTokens = 32;

// Owners that host each other keep in step, so the quicker kind of layer waits for the slower.
constexpr double kMutualHostingSlowdown = 1.1;

// Below this many tokens' work, a chunk loses more in its kernels than a pipeline gains.
constexpr double kLeastChunkOverhead = 8;

std::vector<DeviceSpeed> crowded_speeds(std::span<const WorkerDescription> workers,
                                        std::span<const size_t> used) {
  std::vector<DeviceSpeed> speeds(workers.size());
  for (const size_t index : used) {
    const Machine& machine = workers[index].machine;
    speeds[index] = workers[index].speed;
    if (machine.id.empty() || machine.bytes_per_second == 0) continue;
    double wanted = 0;
    for (const size_t other : used) {
      if (workers[other].machine.id != machine.id) continue;
      wanted += workers[other].speed.decode_bytes_per_second;
    }
    speeds[index].decode_bytes_per_second *= std::min(1.0, machine.bytes_per_second / wanted);
  }
  return speeds;
}

}  // namespace

CostModel::CostModel(const ModelSums& sums, std::span<const WorkerDescription> workers,
                     std::span<const size_t> used, const Capacity& capacity, uint32_t stages)
    : sums_(sums),
      config_(sums.config()),
      workers_(workers),
      crowded_speeds_(crowded_speeds(workers, used)),
      pipeline_{.capacity = capacity, .stages = stages} {
  pipeline_.costs = find_chunk_costs(used);
}

// As if each worker had a part of every layer, in proportion to its speed.
ChunkCosts CostModel::find_chunk_costs(std::span<const size_t> used) const {
  DeviceSpeed mean;
  const auto count = static_cast<double>(used.size());
  for (const size_t worker : used) {
    const DeviceSpeed& own = crowded_speeds_[worker];
    mean.decode_bytes_per_second += own.decode_bytes_per_second / count;
    mean.prefill_multiply_adds_per_second += own.prefill_multiply_adds_per_second / count;
    mean.float_multiply_adds_per_second += own.float_multiply_adds_per_second / count;
  }
  const LayerSums model = sums_.whole();
  const MoeConfig& moe = config_.moe;
  const DeviceTimes device{sums_, mean, pipeline_.capacity};
  const auto weights = [&](double reads, double rows) {
    return device.of(model.unrouted(), reads, rows) +
           device.of(model.expert, reads * moe.experts,
                     reads * moe.experts + (rows - reads) * moe.experts_used);
  };
  const double token = weights(0, 1) + model.multiply_adds / mean.float_multiply_adds_per_second;
  const double per_depth =
      std::max(model.multiply_adds_per_depth, 1.0) / mean.float_multiply_adds_per_second;
  const double per_chunk = weights(1, 1) + pipeline_.stages * kSecondsPerStep;
  return {.overhead = std::max(kLeastChunkOverhead, per_chunk / token),
          .doubling_depth = token / per_depth};
}

Schedule CostModel::schedule(const Workload& workload) const {
  const double streams = std::min(workload.streams, pipeline_.capacity.slots);
  const double tokens = streams * workload.prompt_tokens;
  const double work = streams * pipeline_.costs.work(0, workload.prompt_tokens);
  const double chunks =
      std::min(tokens, std::max(std::round(work / pipeline_.step_work(work)),
                                std::ceil(tokens / pipeline_.capacity.step_tokens)));
  const double groups = std::min<double>(streams, pipeline_.stages);
  return {.chunk = {.tokens = tokens / chunks,
                    .sequences = std::max(1.0, streams / chunks),
                    .depth = workload.prompt_tokens / 2.0,
                    .overlapped = chunks > 1 && pipeline_.stages > 1},
          .chunks = chunks,
          .decode = {.tokens = streams / groups,
                     .sequences = streams / groups,
                     .outputs = streams / groups,
                     .depth = workload.prompt_tokens + workload.answer_tokens / 2.0,
                     .overlapped = groups > 1},
          .decode_groups = groups,
          .answer_tokens = static_cast<double>(workload.answer_tokens)};
}

Prediction CostModel::predict(std::span<const Stage> stages, const Workload& workload) const {
  const Schedule steps = schedule(workload);
  const double streams = steps.decode.tokens * steps.decode_groups;
  const StepTimes chunk = step_times(stages, steps.chunk);
  const double prefill = chunk.latency + (steps.chunks - 1) * chunk.period +
                         device_of(stages.back().owner, false).head(streams);
  const StepTimes decode = step_times(stages, steps.decode);
  const double round = steps.decode_groups > 1
                           ? std::max(decode.latency, steps.decode_groups * decode.period)
                           : decode.latency;
  double prefill_rate = streams * workload.prompt_tokens / prefill;
  if (workload.untimed_tokens > 0) {
    StepShape deep = steps.chunk;
    deep.depth += workload.untimed_tokens / 2.0;
    prefill_rate = deep.tokens / step_times(stages, deep).period;
  }
  // Streams beyond the slots wait their turn.
  return {.prefill_tokens_per_second = prefill_rate,
          .decode_tokens_per_second = streams / round,
          .seconds = (prefill + workload.answer_tokens * round) * workload.streams / streams};
}

DraftCosts CostModel::draft_costs(std::span<const Stage> stages) const {
  // However quick the products, a row has its logits to sample from.
  constexpr double kLeastRow = 0.03;
  DraftCosts costs{.guesser = guesser_seconds(stages.back())};
  // A draft model follows every step, whether or not it is asked for guesses.
  const double following = pipeline_.capacity.draft_model ? costs.guesser.next : 0;
  const double one_row = step_times(stages, {.outputs = 1}).latency;
  const auto seconds = [&](double rows, double depth) {
    const StepTimes times = step_times(stages, {.tokens = rows, .outputs = rows, .depth = depth});
    const double more =
        following + std::max(0.0, one_row * (1 + (rows - 1) * kLeastRow) - times.latency);
    return StepSeconds{times.latency + more, times.before_last, times.last + more};
  };
  for (uint32_t size = 0; size < costs.shallow.size(); ++size) {
    costs.shallow.at(size) = seconds(1 << size, 0);
    costs.deep.at(size) = seconds(1 << size, DraftCosts::kDeep);
  }
  costs.crowding = step_times(stages, {.outputs = 1, .overlapped = true}).latency / one_row;
  return costs;
}

GuesserSeconds CostModel::guesser_seconds(const Stage& last) const {
  if (pipeline_.capacity.draft_model) {
    const DeviceTimes device{*sums_.draft_model(), workers_[last.owner].speed, pipeline_.capacity};
    const LayerSums layers = device.sums.whole();
    return {.next = device.before_networks(layers, {}) + device.networks(layers, {}) +
                    device.experts(layers, {}),
            .logits = device.head(1)};
  }
  if (!pipeline_.capacity.mtp) return {};
  // The MTP head is a layer like the last, and the output matrix once more.
  const uint32_t layers = config_.layers();
  const double layer = seconds_without_hosts(last, layers - 1, layers, {});
  return {.first = layer,
          .next = layer,
          .standing = layer,
          .logits = seconds_without_hosts(last, layers - 1, layers, {.outputs = 1}) - layer};
}

std::vector<double> CostModel::busy_seconds(std::span<const Stage> stages,
                                            const StepShape& step) const {
  std::vector<double> busy(workers_.size());
  for (const Stage& stage : stages) {
    for (const Partner& partner : stage.partners) {
      busy[partner.worker] =
          arithmetic_of_partners(stage, {stage.first_layer, stage.end_layer}, step);
    }
    if (!stage.partners.empty()) continue;
    const double hosted = hosted_fraction(stage);
    busy[stage.owner] +=
        std::lerp(seconds_alone(stage.owner, stage.first_layer, stage.end_layer, step),
                  seconds_unshared(stage.owner, stage.first_layer, stage.end_layer, step), hosted);
    for (const Holding& holding : stage.holdings) {
      busy[holding.worker] += hosted * seconds_of_experts(stage, holding, step);
      if (holding.worker != stage.owner) continue;
      busy[stage.owner] += hosted * seconds_beside_experts(stage, holding, step);
    }
  }
  return busy;
}

CostModel::StepTimes CostModel::step_times(std::span<const Stage> stages,
                                           const StepShape& step) const {
  StepTimes times{.latency = (workers_[stages.front().owner].link.round_trip_seconds +
                              workers_[stages.back().owner].link.round_trip_seconds) /
                             2};
  std::vector<double> stage_seconds;
  const Stage* previous = nullptr;
  for (const Stage& stage : stages) {
    if (previous != nullptr) {
      const Link link = link_between(workers_, previous->owner, stage.owner);
      const double transfer = link.seconds_for(step.tokens * config_.width * sizeof(float));
      times.latency += link.round_trip_seconds / 2 + transfer;
      times.period = std::max(times.period, transfer);
    }
    previous = &stage;

    const double hosted = hosted_fraction(stage);
    double seconds = kSecondsPerStep;
    if (hosted < 1) {
      seconds +=
          (1 - hosted) * seconds_without_hosts(stage, stage.first_layer, stage.end_layer, step);
    }
    if (hosted > 0) {
      seconds += hosted * (seconds_unshared(stage.owner, stage.first_layer, stage.end_layer, step) +
                           seconds_waiting_for_experts(stage, step));
    }
    stage_seconds.push_back(seconds);
    times.latency += seconds;
    times.before_last = times.period;
    times.last = seconds;
    times.period = std::max(times.period, seconds);
  }
  if (step.overlapped) {
    times.period = std::max(times.period, period_of_hosting(stages, stage_seconds, step));
  }
  // One stage is given its next step only when it has answered the last.
  if (stages.size() == 1) times.period = times.latency;
  return times;
}

// With a step in every stage, a host has all their calls to answer. One that owns layers answers
// only between them, so a caller can go no faster than a layer for each of the host's.
double CostModel::period_of_hosting(std::span<const Stage> stages,
                                    std::span<const double> stage_seconds,
                                    const StepShape& step) const {
  struct Busy {
    double per_step = 0;
    double per_layer = 0;  // while every stage is at work
    uint32_t own_layers = 0;
  };
  std::vector<Busy> busy(workers_.size());
  for (const Stage& stage : stages) {
    for (const Holding& holding : stage.holdings) {
      double seconds = hosted_fraction(stage) * seconds_of_experts(stage, holding, step);
      if (holding.worker == stage.owner) {
        seconds += seconds_unshared(stage.owner, stage.first_layer, stage.end_layer, step) +
                   seconds_beside_experts(stage, holding, step);
        busy[stage.owner].own_layers = stage.layers();
      }
      busy[holding.worker].per_step += seconds;
      busy[holding.worker].per_layer += seconds / stage.layers();
    }
  }

  double period = 0;
  for (size_t index = 0; index < stages.size(); ++index) {
    const Stage& stage = stages[index];
    const double unhindered = stage_seconds[index] / stage.layers();
    for (const Holding& holding : stage.holdings) {
      const Busy& holder = busy[holding.worker];
      period = std::max(period, holder.per_step);
      if (holding.worker == stage.owner) continue;
      const uint32_t in_step = std::min(holder.own_layers, stage.layers());
      const double hindered = kMutualHostingSlowdown *
                              std::max({unhindered, holder.per_layer, busy[stage.owner].per_layer});
      period = std::max(period, in_step * hindered + (stage.layers() - in_step) * unhindered);
    }
  }
  return period;
}

double CostModel::seconds_alone(size_t worker, uint32_t first_layer, uint32_t end_layer,
                                const StepShape& step) const {
  return seconds_unshared(worker, first_layer, end_layer, step) +
         device_of(worker, step.overlapped).experts(sums_.of(first_layer, end_layer), step);
}

// All that no host of experts can help with.
double CostModel::seconds_unshared(size_t worker, uint32_t first_layer, uint32_t end_layer,
                                   const StepShape& step) const {
  const DeviceTimes device = device_of(worker, step.overlapped);
  const LayerSums layers = sums_.of(first_layer, end_layer);
  return device.before_networks(layers, step) + device.networks(layers, step) +
         device.head(end_layer == config_.layers() ? step.outputs : 0);
}

double CostModel::seconds_without_hosts(const Stage& stage, uint32_t first_layer,
                                        uint32_t end_layer, const StepShape& step) const {
  if (stage.partners.empty()) return seconds_alone(stage.owner, first_layer, end_layer, step);
  const Range layers{first_layer, end_layer};
  const double whole = seconds_of_partners(stage, layers, step, /*in_halves=*/false);
  if (step.tokens < kLeastOverlappedTokens) return whole;
  return std::min(whole, seconds_of_partners(stage, layers, step, /*in_halves=*/true));
}

uint32_t CostModel::least_overlapped_tokens(const Stage& stage) const {
  const Range layers{stage.first_layer, stage.end_layer};
  uint32_t least = 0;
  for (uint32_t tokens = pipeline_.capacity.step_tokens; tokens >= kLeastOverlappedTokens;
       tokens = tokens * 3 / 4) {
    const StepShape step{.tokens = static_cast<double>(tokens)};
    if (seconds_of_partners(stage, layers, step, /*in_halves=*/true) <
        seconds_of_partners(stage, layers, step, /*in_halves=*/false)) {
      least = tokens;
    }
  }
  return least;
}

// Halves hide the time on the wire, but not the processors' part of an exchange.
double CostModel::seconds_of_partners(const Stage& stage, Range layers, const StepShape& step,
                                      bool in_halves) const {
  Link link;
  for (size_t index = 0; const Partner& partner : stage.partners) {
    for (const Partner& other : std::span(stage.partners).subspan(++index)) {
      link = worse_of(link, link_between(workers_, partner.worker, other.worker));
    }
  }
  const auto others = static_cast<double>(stage.partners.size() - 1);
  const double bytes = others * step.tokens * config_.width * sizeof(float);
  const double transfer = link.seconds_for(bytes);
  const double copying = std::min(transfer, bytes / kCopiedBytesPerSecond);
  const double wire = link.round_trip_seconds / 2 + transfer - copying;
  // Besides the blocks': the embedding's or the stage's input, and the step's or the logits'.
  const LayerSums own = sums_.of(layers.first, layers.end);
  const double exchanges = own.blocks + 2.0;
  // What a block sums midway is too small to take time on the wire, but nothing hides the wait.
  const double calls = (exchanges + own.inner_all_reduces) * others * kSecondsPerExchange +
                       own.inner_all_reduces * link.round_trip_seconds / 2;
  if (!in_halves) {
    return arithmetic_of_partners(stage, layers, step) + calls + exchanges * (copying + wire);
  }
  StepShape half = step;
  half.tokens /= 2;
  const double with_head = arithmetic_of_partners(stage, layers, half);
  half.outputs = 0;
  const double busy =
      with_head + arithmetic_of_partners(stage, layers, half) + 2 * calls + exchanges * copying;
  return std::max(busy, exchanges * wire) + wire;
}

// Every exchange waits for the slowest.
double CostModel::arithmetic_of_partners(const Stage& stage, Range layers,
                                         const StepShape& step) const {
  double before_networks = 0;
  double networks = 0;
  double experts = 0;
  double head = 0;
  for (const Partner& partner : stage.partners) {
    const DeviceTimes device{sums_.narrowed(partner.portion), crowded_speeds_[partner.worker],
                             pipeline_.capacity};
    const LayerSums own = device.sums.of(layers.first, layers.end);
    before_networks = std::max(before_networks, device.before_networks(own, step));
    experts = std::max(experts, device.experts(own, step));
    networks = std::max(networks, device.networks(own, step));
    head = std::max(head, device.head(layers.end == config_.layers() ? step.outputs : 0));
  }
  return kPartnersSlowdown * (before_networks + networks + experts + head);
}

// That a token picks any of these experts.
double CostModel::chance_of_call(const Holding& holding) const {
  return 1 - std::pow(1 - holding.load, config_.moe.experts_used);
}

double CostModel::seconds_beside_experts(const Stage& stage, const Holding& holding,
                                         const StepShape& step) const {
  const LayerSums layers = sums_.of(stage.first_layer, stage.end_layer);
  double calls = 0;
  double rows_to_others = 0;
  for (const Holding& host : stage.holdings) {
    if (host.worker == stage.owner || host.worker == holding.worker) continue;
    const double rows = step.tokens * chance_of_call(host);
    calls += std::min(1.0, rows);
    rows_to_others += rows;
  }
  if (holding.worker == stage.owner) {
    return device_of(stage.owner, true).of(layers.beside_experts, 1, step.tokens) +
           layers.routed_layers * calls * kSecondsPerCall;
  }
  // Its rows go out and come back, and those of the other hosts leave by the same wire.
  const double rows = 2 * std::max(1.0, step.tokens * chance_of_call(holding)) + rows_to_others;
  const Link link = link_between(workers_, stage.owner, holding.worker);
  return layers.routed_layers *
         (link.round_trip_seconds + link.seconds_for(rows * config_.width * sizeof(float)));
}

double CostModel::seconds_of_experts(const Stage& stage, const Holding& holding,
                                     const StepShape& step) const {
  const double picks = holding.load * config_.moe.experts_used;
  return device_of(holding.worker, true)
      .of(sums_.of(stage.first_layer, stage.end_layer).expert,
          experts_read(holding.experts, picks, step.tokens), step.tokens * picks);
}

double CostModel::seconds_waiting_for_experts(const Stage& stage, const StepShape& step) const {
  // With every expert on one host, nothing is left to chance.
  if (const Holding& host = stage.holdings.back(); host.experts == config_.moe.experts) {
    return std::max(
        seconds_beside_experts(stage, stage.holdings.front(), step),
        seconds_beside_experts(stage, host, step) + seconds_of_experts(stage, host, step));
  }
  const uint32_t picks = config_.moe.experts_used;
  std::vector<ExpertHolder> holders;
  for (const Holding& holding : stage.holdings) {
    const double beside = seconds_beside_experts(stage, holding, step);
    const bool owner = holding.worker == stage.owner;
    holders.push_back({.experts = holding.experts,
                       .load = holding.load,
                       .seconds_anyway = owner ? beside : 0,
                       .seconds_if_picked = owner ? 0 : beside,
                       .seconds_per_pick = seconds_of_experts(stage, holding, step) /
                                           (step.tokens * picks * holding.load)});
  }
  return step.tokens == 1 ? expected_slowest(holders, picks)
                          : likely_slowest(holders, step.tokens * picks);
}

}  // namespace shoal::planning
