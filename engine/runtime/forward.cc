#include "engine/runtime/forward.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "engine/base/error.h"

namespace shoal {

Batch outputs_of(const Batch& batch) {
  Batch outputs;
  auto end = batch.tokens.begin();
  for (const Segment& segment : batch.segments) {
    const uint32_t count = segment.outputs;
    end += segment.length;
    if (count == 0) continue;
    outputs.tokens.insert(outputs.tokens.end(), end - count, end);
    outputs.segments.push_back({segment.slot, segment.end() - count, count, count, segment.pages});
  }
  return outputs;
}

void Forward::begin(const Batch& batch, const Weights& weights) {
  // In double precision: a float angle is off by a hundredth of a radian at long contexts.
  host.angles.clear();
  for (const Segment& segment : batch.segments) {
    for (uint32_t position = segment.position; position < segment.end(); ++position) {
      for (const double each : weights.rope_frequencies)
        host.angles.push_back(static_cast<float>(std::cos(position * each)));
      for (const double each : weights.rope_frequencies)
        host.angles.push_back(static_cast<float>(std::sin(position * each)));
    }
  }
  turn_to(batch, 0);
}

void Forward::turn_to(const Batch& part, uint32_t first_row) {
  rows = part.rows();
  backend.begin_step(part);
  const size_t width = config.attention.rotary_size;
  backend.upload(std::as_bytes(std::span(host.angles).subspan(first_row * width, rows * width)),
                 *scratch.angles);
}

void Forward::narrow(const Batch& outputs, const Weights& weights) {
  backend.select_outputs(residual(), {scratch.normed.get(), outputs.rows(), config.width});
  backend.copy(*scratch.normed, 0, *scratch.residual, 0,
               sizeof(float) * outputs.rows() * config.width);
  begin(outputs, weights);
}

void Forward::embed(const Matrix& table, Rows output) const {
  backend.embed(table, config.tokens ? config.tokens->first : 0, output);
  sum_with_partners(output);
}

void Forward::layer(uint32_t index, const LayerWeights& weights, const ExpertBank* experts,
                    const LayerState& state) const {
  mix(weights, state);
  sum_with_partners(residual());
  feed(index, weights, experts, state);
  sum_with_partners(residual());
}

void Forward::mix(const LayerWeights& weights, const LayerState& state) const {
  normalise(*weights.mixer_norm);
  if (!weights.mixer_output) return;
  const Rows mixed =
      weights.query ? attention(weights, state, /*attends=*/true) : delta_net(weights, state);
  backend.project(mixed,
                  {{{.matrix = &weights.mixer_output, .output = residual(), .accumulate = true}}});
}

void Forward::feed(uint32_t index, const LayerWeights& weights, const ExpertBank* experts,
                   const LayerState& state) const {
  normalise(*weights.ffn_norm);
  if (weights.router) {
    mixture(index, weights, experts, state);
  } else if (weights.ffn.gate) {
    backend.feed_forward(weights.ffn, normed(), nullptr, residual());
  }
}

void Forward::only_cache(const LayerWeights& weights, const LayerState& state) const {
  if (!weights.key) return;
  backend.norm(residual(), *weights.mixer_norm, config.epsilon, normed());
  attention(weights, state, /*attends=*/false);
}

void Forward::head(const Buffer& norm, const Matrix& output, uint32_t outputs) const {
  const Rows last{scratch.normed.get(), outputs, config.width};
  backend.select_outputs(residual(), last);
  backend.norm(last, norm, config.epsilon, last);
  backend.project(last, {{{&output, {scratch.logits.get(), outputs, output.shape.rows}}}});
}

void Forward::send_terms(Rows terms) const {
  peers.partners->send(size_t{terms.count} * terms.width, [&](std::span<float> values) {
    backend.download(*terms.buffer, std::as_writable_bytes(values));
  });
}

void Forward::receive_sums(std::span<float> sums) const {
  const std::span<const std::span<const float>> partners = peers.partners->receive();
  for (const std::span<const float> terms : partners) {
    if (terms.size() == sums.size()) continue;
    fail("a partner sent ", terms.size(), " terms where ", sums.size(), " were due");
  }
  std::span<const float> so_far = partners.front();
  for (const std::span<const float> terms : partners.subspan(1)) {
    std::ranges::transform(so_far, terms, sums.begin(), std::plus());
    so_far = sums;
  }
}

// The residual so far is part of the first partner's term only.
void Forward::normalise(const Buffer& weights) const {
  backend.norm(residual(), weights, config.epsilon, normed());
  if (peers.partners == nullptr || peers.partners->rank() == 0) return;
  backend.copy(*scratch.zeros, 0, *scratch.residual, 0, sizeof(float) * rows * config.width);
}

void Forward::sum_with_partners(Rows terms) const {
  if (peers.partners == nullptr) return;
  send_terms(terms);
  const std::span<float> sums = host.room(size_t{terms.count} * terms.width);
  receive_sums(sums);
  backend.upload(std::as_bytes(sums), *terms.buffer);
}

Rows Forward::attention(const LayerWeights& weights, const LayerState& state, bool attends) const {
  const AttentionConfig& shape = config.attention;
  const Rows queries{scratch.queries.get(), attends ? rows : 0, shape.gated_query_width()};
  const Rows keys = view(scratch.keys, shape.kv_width());
  const Rows values = view(scratch.values, shape.kv_width());
  const Rows mixed = view(scratch.mixed, shape.query_width());
  const auto rotation = [&](const Buffer* norm, uint32_t heads) {
    return Rotation{.norm = norm,
                    .epsilon = config.epsilon,
                    .angles = view(scratch.angles, shape.rotary_size),
                    .heads = heads,
                    .head_size = shape.head_size,
                    .adjacent = shape.rope_adjacent,
                    .hadamard = is_quantized(state.cache.key_type)};
  };

  const Projection projections[] = {{&weights.query, queries, weights.query_bias.get()},
                                    {&weights.key, keys, weights.key_bias.get()},
                                    {&weights.value, values, weights.value_bias.get()}};
  backend.project(normed(), std::span(projections).subspan(attends ? 0 : 1));
  if (attends) backend.rotate(rotation(weights.query_norm.get(), shape.heads), queries);
  backend.rotate(rotation(weights.key_norm.get(), shape.kv_heads), keys);
  backend.attend(shape, queries, keys, values, state.cache, mixed);
  return mixed;
}

Rows Forward::delta_net(const LayerWeights& weights, const LayerState& state) const {
  const DeltaNetConfig& shape = config.delta_net;
  const Rows projected = view(scratch.queries, shape.conv_width());
  const Rows mixed = view(scratch.mixed, shape.value_width());
  const DeltaRuleInputs inputs{.mixed = view(scratch.keys, shape.conv_width()),
                               .alpha = view(scratch.alpha, shape.value_heads),
                               .beta = view(scratch.beta, shape.value_heads),
                               .gate = view(scratch.values, shape.value_width()),
                               .decay_rate = weights.decay_rate.get(),
                               .alpha_bias = weights.alpha_bias.get(),
                               .head_norm = weights.head_norm.get(),
                               .epsilon = config.epsilon};

  backend.project(normed(), {{{&weights.qkv, projected},
                              {&weights.output_gate, inputs.gate},
                              {&weights.alpha, inputs.alpha},
                              {&weights.beta, inputs.beta}}});
  backend.convolve(projected, *weights.conv, state.recurrent, inputs.mixed);
  backend.delta_rule(shape, inputs, state.recurrent, mixed);
  return mixed;
}

void Forward::mixture(uint32_t index, const LayerWeights& weights, const ExpertBank* experts,
                      const LayerState& state) const {
  const MoeConfig& shape = config.moe;
  const Rows logits = view(scratch.router_logits, shape.experts);
  const Projection gates[] = {{&weights.router, logits},
                              {&weights.shared_gate, view(scratch.shared_gate, 1)}};
  backend.project(normed(), std::span(gates, weights.shared_gate ? 2 : 1));
  backend.route(logits, {shape.experts_used}, nullptr, *scratch.choices, *state.expert_picks);

  const auto run_ours = [&] {
    if (experts != nullptr) {
      backend.run_experts(*experts, normed(), shape.experts_used, *scratch.choices, residual());
    }
    if (weights.ffn.gate) {
      backend.feed_forward(weights.ffn, normed(), scratch.shared_gate.get(), residual());
    }
  };
  const bool holds_all = experts != nullptr && experts->weights.gate.shape.stacked == shape.experts;
  if (holds_all || config.is_portion()) return run_ours();
  dispatch(index, run_ours);
  collect();
}

void Forward::dispatch(uint32_t index, const std::function<void()>& meanwhile) const {
  if (peers.experts == nullptr)
    fail("layer ", index, " needs experts that no reachable worker holds");
  host.rows.resize(size_t{rows} * config.width);
  host.choices.resize(size_t{rows} * config.moe.experts_used);
  const Download parts[] = {
      {scratch.normed.get(), std::as_writable_bytes(std::span(host.rows))},
      {scratch.choices.get(), std::as_writable_bytes(std::span(host.choices))}};
  backend.download_beside(
      parts, [&] { peers.experts->dispatch(index, host.rows, host.choices); }, meanwhile);
}

void Forward::collect() const {
  std::ranges::fill(host.rows, 0.0F);
  peers.experts->collect(host.rows);
  // The dispatch waited for the last layer's use of these sums.
  backend.upload_beside(std::as_bytes(std::span(host.rows)), *scratch.remote_sums);
  backend.add(view(scratch.remote_sums, config.width), 1, residual());
}

}  // namespace shoal
