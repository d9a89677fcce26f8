// What a layer remembers between steps, on its device.
#pragma once

#include <memory>

#include "engine/backend/backend.h"
#include "engine/model/config.h"

namespace shoal {

// An attention layer has only the KV cache, and a DeltaNet layer only the recurrent one. A portion
// with no heads has neither.
struct LayerState {
  KvCache cache;
  RecurrentCache recurrent;
  std::unique_ptr<Buffer> expert_picks;
};

RecurrentCache allocate_recurrent(Backend& backend, const DeltaNetConfig& net,
                                  const Capacity& capacity);
LayerState allocate_state(Backend& backend, const ModelConfig& config, const Capacity& capacity,
                          Mixer mixer);

// Makes the layer's part of the copy, if it has one. The command must be valid.
void carry_out(Backend& backend, const ModelConfig& config, const CacheCommand& command,
               const LayerState& state);

}  // namespace shoal
