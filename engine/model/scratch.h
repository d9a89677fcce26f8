#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "engine/model/config.h"
#include "engine/ops/capacity.h"
#include "engine/ops/shortlist.h"

namespace shoal {

// The activations that a step works in.
template <typename Buffer>
struct ScratchOf {
  // What some rows keep from block to block.
  struct Lane {
    Buffer residual;
    Buffer update;         // a block's result, if that is not simply added to the residual
    Buffer write_weights;  // that streams take it by
    Buffer picks;          // of the last indexer
  };

  std::array<Lane, 2> lanes;  // the second is for the second half of an overlapped step
  Buffer normed;
  std::array<Buffer, kMostAngles> angles;
  std::array<Buffer, kMostTemporaries> temporaries;  // of the block that is running
  Buffer spare_rows;  // the sums of expert hosts, or the rows that wait for a divided block
  // For other workers' calls, which may come while a step is under way.
  Buffer guest_inputs, guest_choices, guest_sums;
  Buffer selected;  // the residual's rows that yield logits
  Buffer logits, named_tokens, shortlists, shortlist_sums;
  Buffer pairs;        // the MTP head's input
  Buffer last_states;  // the model's and the head's, when that guesses ahead
  Buffer zeros;        // what a sum starts from

  // Calls `visit(buffer, bytes)` for each.
  template <typename Visit>
  void each(const ModelConfig& config, const Capacity& capacity, bool has_head, Visit visit) {
    const auto rows_of = [&](uint64_t width) {
      return capacity.step_tokens * width * sizeof(float);
    };
    const auto activations_if = [&](bool needed) { return needed ? rows_of(config.width) : 0; };
    const bool has_update = config.scales.update != 1 || config.streams.count != 1;
    const StepRoom room = config.step_room();
    for (bool is_used = true; Lane & lane : lanes) {
      visit(lane.residual, is_used ? rows_of(config.residual_width()) : 0);
      visit(lane.update, activations_if(is_used && has_update));
      visit(lane.write_weights, is_used ? rows_of(config.streams.write_weights()) : 0);
      visit(lane.picks, is_used ? rows_of(room.picks) : 0);
      is_used = config.is_portion();
    }
    visit(zeros, activations_if(config.is_portion() || has_update));
    visit(normed, rows_of(config.width));
    for (size_t index = 0; index < kMostAngles; ++index) {
      visit(angles.at(index), index < config.angles.size() ? rows_of(config.rope.size) : 0);
    }
    for (size_t index = 0; index < kMostTemporaries; ++index) {
      visit(temporaries.at(index), rows_of(room.temporaries.at(index)));
    }

    const bool may_share_experts = config.moe.experts != 0 && !config.is_portion();
    visit(spare_rows, may_share_experts ? rows_of(config.residual_width()) : 0);
    visit(guest_inputs, activations_if(may_share_experts));
    visit(guest_sums, activations_if(may_share_experts));
    visit(guest_choices,
          uint64_t{capacity.step_tokens} * config.moe.experts_used * sizeof(ExpertChoice));

    const uint64_t outputs = has_head ? capacity.step_outputs : 0;
    const uint32_t own_tokens = config.tokens ? config.tokens->size() : config.vocabulary;
    const uint32_t tokens = config.generates() ? own_tokens : 0;
    visit(selected, outputs * config.residual_width() * sizeof(float));
    visit(logits, outputs * tokens * sizeof(float));
    visit(named_tokens, outputs * kLongestShortlist * sizeof(Token));
    visit(shortlists, outputs * 2 * kLongestShortlist * sizeof(TokenLogit));
    visit(shortlist_sums, outputs * sizeof(float));
    visit(pairs, has_head && capacity.mtp ? rows_of(uint64_t{2} * config.mtp_state_width()) : 0);
    visit(last_states, has_head && capacity.mtp ? sizeof(float) * 2 * config.width : 0);
  }
};

}  // namespace shoal
