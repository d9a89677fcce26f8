#include "engine/model/streams.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"

namespace shoal {
namespace {

using enum Streams::Mixing;

uint32_t read_count(const Keys& keys) {
  const uint32_t count = keys.count("hyper_connection.count", kMaxStreams);
  if (count == 1) fail(keys.name("hyper_connection.count"), " is 1, which leaves nothing to mix");
  return count;
}

}  // namespace

Streams Streams::read_gated(const Keys& keys) {
  return {read_count(keys), kGated, keys.count("hyper_connection.low_rank", kMaxWidth)};
}

Streams Streams::read_balanced(const Keys& keys) {
  constexpr uint32_t kMostRounds = 256;
  return {.count = read_count(keys),
          .mixing = kBalanced,
          .balancing = {keys.count("hyper_connection.sinkhorn_iterations", kMostRounds),
                        static_cast<float>(keys.positive("hyper_connection.epsilon"))}};
}

uint32_t Streams::write_weights() const {
  if (mixing == kNone) return 0;
  return mixing == kGated ? count : count + count * count;
}

ReaderLayout Streams::take_reader(const TensorsUnder& tensors, ReaderNames names, uint32_t width,
                                  bool writes) const {
  const uint32_t all = count * width;
  ReaderLayout reader{tensors.under(names.norm).take_reshaped(".weight", norm_width(width))};
  if (norms_after) reader.norm_bias = tensors.under(names.norm).take(".bias", width);
  if (names.mixer.empty()) return reader;

  const TensorsUnder mixer = tensors.under(names.mixer);
  if (mixing == kBalanced) {
    const uint32_t weights = count + (writes ? write_weights() : 0);
    reader.down = mixer.take("_fn.weight", all, weights);
    reader.bases = mixer.take("_base.weight", weights);
    reader.scales = mixer.take("_scale.weight", writes ? 3 : 1);
    return reader;
  }
  reader.up = mixer.take("_up.weight", rank, all);
  if (!writes) {
    reader.down = mixer.take("_down.weight", all, rank);
    return reader;
  }
  auto [down, inject] =
      mixer.take_pair("_down_inject.weight", "_down.weight", "_inject.weight", all, {rank, count});
  reader.down = std::move(down);
  reader.inject = std::move(inject);
  return reader;
}

std::array<uint32_t, 3> Streams::temporaries(uint32_t width) const {
  if (mixing == kGated) return {count * width, count * width, rank};
  return {0, 0, mixing == kBalanced ? count + write_weights() : 0};
}

StepRoom Streams::room(uint32_t width) const {
  return {.temporaries = padded(temporaries(width)),
          .product_inputs = std::max(count * width, rank)};
}

}  // namespace shoal
