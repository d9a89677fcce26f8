#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/model/share.h"
#include "engine/ops/shortlist.h"

namespace shoal {

// The activations that a step works in. Attention and DeltaNet layers share the buffers.
template <typename Buffer>
struct ScratchOf {
  Buffer residual, normed;
  Buffer queries;  // or a DeltaNet's projection, before the convolution
  Buffer keys;     // or the convolution's result
  Buffer values;   // or a DeltaNet's output gate
  Buffer alpha, beta, mixed, angles;
  Buffer router_logits, shared_gate, choices, remote_sums;
  // For other workers' calls, which may come while a step is under way.
  Buffer guest_inputs, guest_choices, guest_sums;
  Buffer logits, named_tokens, shortlists, shortlist_sums;
  Buffer pairs;  // the MTP head's input
  Buffer zeros;  // what a partner's terms of a sum start from

  // Calls `visit(buffer, bytes)` for each.
  template <typename Visit>
  void each(const ModelConfig& config, const Capacity& capacity, bool has_head, Visit visit) {
    const auto rows_of = [&](uint64_t width) {
      return capacity.step_tokens * width * sizeof(float);
    };
    const AttentionConfig& attention = config.attention;
    const DeltaNetConfig& net = config.delta_net;
    const uint32_t routed_width =
        config.moe.experts != 0 && !config.is_portion() ? config.width : 0;
    const uint32_t choices_width = 2 * config.moe.experts_used;
    visit(residual, rows_of(config.width));
    visit(normed, rows_of(config.width));
    visit(queries, rows_of(std::max(attention.gated_query_width(), net.conv_width())));
    visit(keys, rows_of(std::max(attention.kv_width(), net.conv_width())));
    visit(values, rows_of(std::max(attention.kv_width(), net.value_width())));
    visit(alpha, rows_of(net.value_heads));
    visit(beta, rows_of(net.value_heads));
    visit(mixed, rows_of(std::max(attention.query_width(), net.value_width())));
    visit(angles, rows_of(attention.rotary_size));
    visit(router_logits, rows_of(config.moe.experts));
    visit(shared_gate, rows_of(1));
    visit(choices, rows_of(choices_width));
    visit(remote_sums, rows_of(routed_width));
    visit(guest_inputs, rows_of(routed_width));
    visit(guest_choices, rows_of(choices_width));
    visit(guest_sums, rows_of(routed_width));
    const uint64_t outputs = has_head ? capacity.step_outputs : 0;
    const uint32_t tokens = config.tokens ? config.tokens->size() : config.vocabulary;
    visit(logits, outputs * tokens * sizeof(float));
    visit(named_tokens, outputs * kLongestShortlist * sizeof(Token));
    visit(shortlists, outputs * 2 * kLongestShortlist * sizeof(TokenLogit));
    visit(shortlist_sums, outputs * sizeof(float));
    visit(pairs, has_head && capacity.mtp ? rows_of(uint64_t{2} * config.width) : 0);
    visit(zeros, config.is_portion() ? rows_of(config.width) : 0);
  }
};

}  // namespace shoal
