#include "engine/runtime/layer_state.h"

namespace shoal {
namespace {

// Within a buffer of items that are each `bytes` long.
void copy_item(Backend& backend, const Buffer& items, uint64_t bytes, uint64_t from, uint64_t to) {
  backend.copy(items, from * bytes, items, to * bytes, bytes);
}

void copy_page(Backend& backend, const AttentionConfig& config, const CacheCommand& command,
               const KvCache& cache) {
  const uint64_t values = uint64_t{kPageTokens} * config.kv_width();
  copy_item(backend, *cache.keys, cache_bytes(cache.key_type, values), command.from, command.to);
  copy_item(backend, *cache.values, cache_bytes(cache.value_type, values), command.from,
            command.to);
}

void copy_state(Backend& backend, const DeltaNetConfig& net, const CacheCommand& command,
                const RecurrentCache& cache) {
  const RowHistory& places = cache.places;
  const bool saves = command.kind == CacheCommand::Kind::kSave;
  copy_item(backend, *cache.states, net.state_size() * sizeof(float),
            saves ? command.from : places.state_of_snapshot(command.from),
            saves ? places.state_of_snapshot(command.to) : command.to);
  places.each_copy(command, [&](uint64_t from, uint64_t to) {
    copy_item(backend, *cache.conv_history, net.conv_width() * sizeof(float), from, to);
  });
}

}  // namespace

RecurrentCache allocate_recurrent(Backend& backend, const DeltaNetConfig& net,
                                  const Capacity& capacity) {
  const RowHistory places = conv_history(net, capacity);
  const auto floats = [&](uint64_t count) { return backend.allocate(count * sizeof(float)); };
  return {.places = places,
          .conv_history = floats(places.rows() * net.conv_width()),
          .states = floats(places.states() * net.state_size()),
          .log = floats(places.log().rows() * net.log_width())};
}

LayerState allocate_state(Backend& backend, const ModelConfig& config, const Capacity& capacity,
                          Mixer mixer) {
  LayerState state{.expert_picks = backend.allocate(config.moe.experts * sizeof(uint64_t))};
  if (mixer == Mixer::kAttention && config.attention.heads != 0) {
    const uint64_t values = uint64_t{capacity.pages} * kPageTokens * config.attention.kv_width();
    state.cache = {backend.allocate(cache_bytes(capacity.key_type, values)),
                   backend.allocate(cache_bytes(capacity.value_type, values)), capacity.key_type,
                   capacity.value_type};
  } else if (mixer == Mixer::kDeltaNet && config.delta_net.key_heads != 0) {
    state.recurrent = allocate_recurrent(backend, config.delta_net, capacity);
  }
  return state;
}

void carry_out(Backend& backend, const ModelConfig& config, const CacheCommand& command,
               const LayerState& state) {
  if (command.kind == CacheCommand::Kind::kCopyPage) {
    if (state.cache.keys) copy_page(backend, config.attention, command, state.cache);
  } else if (state.recurrent.states) {
    copy_state(backend, config.delta_net, command, state.recurrent);
  }
}

}  // namespace shoal
