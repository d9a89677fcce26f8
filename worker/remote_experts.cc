#include "worker/remote_experts.h"

#include <algorithm>
#include <functional>

#include "engine/base/error.h"
#include "proto/wire/wire.h"

namespace shoal::worker {

RemoteExperts::RemoteExperts(const LinkContext& context, const ModelConfig& config,
                             const Share& own, const v1::Load& load)
    : waiter_(context.waiter), config_(config) {
  for (uint32_t layer = own.first_layer; layer < own.end_layer; ++layer) {
    holders_[layer].assign(config.experts_in(layer), kNowhere);
  }
  place(own, kHere);
  for (const v1::Load::ExpertHost& host : load.expert_hosts()) {
    place(from_wire(host.share()), static_cast<int>(hosts_.size()));
    hosts_.emplace_back(context, host.address());
  }
  for (const auto& [layer, holders] : holders_) {
    if (std::ranges::count(holders, kNowhere) > 0)
      fail("an expert of layer ", layer, " has no host");
  }
}

void RemoteExperts::place(const Share& share, int holder) {
  for (auto& [layer, holders] : holders_) {
    const auto held = share.experts.find(layer);
    if (held == share.experts.end()) continue;
    for (const uint32_t expert : held->second) {
      if (expert >= holders.size()) fail("layer ", layer, " has no expert ", expert);
      if (holders[expert] != kNowhere)
        fail("expert ", expert, " of layer ", layer, " has two hosts");
      holders[expert] = holder;
    }
  }
}

void RemoteExperts::dispatch(uint32_t layer, std::span<const float> inputs,
                             std::span<const ExpertChoice> choices) {
  const size_t width = config_.width;
  const size_t used = config_.moe.experts_used;
  const std::vector<int>& holders = holders_.at(layer);
  v1::ExpertCall& call = *message_.mutable_expert_call();
  call.set_layer(layer);

  for (int index = 0; Host & host : hosts_) {
    const auto is_there = [&](ExpertChoice choice) { return holders.at(choice.expert) == index; };
    host.rows.clear();
    call.clear_inputs();
    call.clear_experts();
    call.clear_weights();
    for (size_t row = 0; row < inputs.size() / width; ++row) {
      const std::span<const ExpertChoice> picked = choices.subspan(row * used, used);
      if (std::ranges::none_of(picked, is_there)) continue;
      host.rows.push_back(row);
      append(*call.mutable_inputs(), inputs.subspan(row * width, width));
      for (const ExpertChoice choice : picked) {
        call.add_experts(choice.expert);
        call.add_weights(choice.weight);
      }
    }
    if (!host.rows.empty()) host.link.send(message_);
    ++index;
  }
}

void RemoteExperts::collect(std::span<float> sums) {
  const size_t width = config_.width;
  const v1::ExpertCall& call = message_.expert_call();
  for (Host& host : hosts_) {
    if (host.rows.empty()) continue;
    std::span<const float> terms = host.link.receive(call.step(), call.layer());
    if (terms.size() != host.rows.size() * width) {
      fail("worker ", host.link.address(), " sent ", terms.size(), " sums where ",
           host.rows.size() * width, " were due");
    }
    for (const size_t row : host.rows) {
      const std::span<float> sum = sums.subspan(row * width, width);
      std::ranges::transform(sum, terms, sum.begin(), std::plus());
      terms = terms.subspan(width);
    }
    host.rows.clear();
  }
}

void answer_expert_call(Shard& shard, const v1::ExpertCall& call, v1::PartialSums& answer) {
  answer.Clear();
  answer.set_step(call.step());
  answer.set_layer(call.layer());
  try {
    if (call.experts_size() != call.weights_size()) {
      fail("a call has ", call.experts_size(), " experts but ", call.weights_size(), " weights");
    }
    std::vector<ExpertChoice> choices(call.experts_size());
    std::ranges::transform(
        call.experts(), call.weights(), choices.begin(),
        [](uint32_t expert, float weight) { return ExpertChoice{expert, weight}; });
    append(*answer.mutable_rows(),
           shard.run_experts(call.layer(), span_of(call.inputs()), choices));
  } catch (const std::exception& error) {
    answer.set_error(error.what());
  }
}

}  // namespace shoal::worker
