// What the tests of whole shards share.
#pragma once

#include <numeric>

#include "engine/runtime/shard.h"
#include "tests/engine/backend/conformance.h"
#include "tests/support/models.h"

namespace shoal::testing {

inline constexpr Capacity kCapacity{.pages = 64, .slots = 3, .step_tokens = 640, .step_outputs = 8};

struct Model {
  explicit Model(const std::string& name) : file(test_model(name)), layout(read_layout(file)) {}

  Share whole() const { return whole_share(layout.config); }
  Shard load(Backend& backend, const Share& share, const Capacity& capacity = kCapacity) const {
    return {backend, file, layout, share, capacity};
  }

  gguf::File file;
  ModelLayout layout;
};

inline constexpr uint32_t kPagesEach = 20;

// Adds tokens [position, position + length) of the text that `slot` stands for.
inline Batch with(Batch batch, uint32_t slot, uint32_t position, uint32_t length) {
  for (uint32_t i = position; i < position + length; ++i) {
    batch.tokens.push_back(static_cast<Token>((i * i + 37 * i + slot) % 997));
  }
  batch.segments.push_back({slot, position, length, 1, std::vector<uint32_t>(kPagesEach)});
  std::iota(batch.segments.back().pages.begin(), batch.segments.back().pages.end(),
            slot * kPagesEach);
  return batch;
}

inline Values copy(std::span<const float> values) { return {values.begin(), values.end()}; }

// Answers from a shard in the same thread.
class DirectExchange final : public ExpertExchange {
 public:
  explicit DirectExchange(Shard& host) : host_(host) {}

  void dispatch(uint32_t layer, std::span<const float> inputs,
                std::span<const ExpertChoice> choices) override {
    answer_ = host_.run_experts(layer, inputs, choices);
  }
  void collect(std::span<float> sums) override {
    std::ranges::transform(sums, answer_, sums.begin(), std::plus());
  }
  void between_layers() override {}

 private:
  Shard& host_;
  std::span<const float> answer_;
};

}  // namespace shoal::testing
