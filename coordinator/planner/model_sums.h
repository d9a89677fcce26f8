// A model boiled down to what its layers cost, so that any range of them is one subtraction away.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "engine/model/portion.h"

namespace shoal::planning {

// What it takes to multiply one row by some matrices.
struct Matrices {
  double bytes = 0;
  double int_multiply_adds = 0;
  double float_multiply_adds = 0;

  double multiply_adds() const { return int_multiply_adds + float_multiply_adds; }
};

struct LayerSums {
  Matrices mixer;   // with the router
  Matrices ffn;     // the dense FFN, or the shared expert
  Matrices expert;  // one routed expert from each layer
  uint32_t attention_layers = 0;
  uint32_t delta_net_layers = 0;
  uint64_t held_without_experts = 0;
  uint64_t held_by_expert = 0;
  // On a disk, where a partner has the whole of any row that it needs a part of.
  uint64_t stored_without_experts = 0;
  uint64_t stored_by_expert = 0;
};

// How many of `experts` a step touches, if each of its tokens picks `picks` of them on average.
double experts_read(uint32_t experts, double picks, double tokens);

// The layout must outlive it. One thread at a time may call.
class ModelSums {
 public:
  explicit ModelSums(const ModelLayout& layout);
  ~ModelSums();

  const ModelLayout& layout() const { return layout_; }
  const ModelConfig& config() const { return layout_.config; }
  const Matrices& head() const { return head_; }
  LayerSums of(uint32_t first_layer, uint32_t end_layer) const;
  LayerSums whole() const { return before_.back(); }

  // Of the model that a portion makes. They are kept, since searches ask for the same again.
  const ModelSums& narrowed(const Portion& portion) const;

 private:
  struct Narrowed;

  const ModelLayout& layout_;
  Matrices head_;
  std::vector<LayerSums> before_;                 // each layer, and the end
  mutable std::unique_ptr<ModelLayout> outline_;  // with only the first expert of each layer
  mutable std::map<Portion, std::unique_ptr<Narrowed>> narrowed_;
};

}  // namespace shoal::planning
