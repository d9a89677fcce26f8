// A tensor split's cut through a model. Each of a stage's partners holds a portion of every layer,
// which makes a narrower model of the same kind. Their blocks' results add up to the whole one's.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/model/axis.h"
#include "engine/model/layout.h"

namespace shoal {

struct Portion {
  Cuts cuts;            // a range, which may be empty, of each of the model's `axes_of`
  Range tokens;         // rows of the embedding and the output head
  uint32_t others = 1;  // partners, whose terms it needs room for

  // For reports, which always have "heads", "key_heads", "ffn" and "expert", then any other axes,
  // and then "tokens".
  std::vector<std::pair<std::string, Range>> named_ranges() const;

  auto operator<=>(const Portion&) const = default;
};

// Those of all its blocks, each once, with a grain that suits them all. An axis comes after the one
// that it runs beside.
std::vector<Axis> axes_of(const ModelLayout& layout);

Portion whole_portion(const ModelLayout& layout);

// Throws an Error unless the portions, in order, make up the model.
void check_adjoin(const ModelLayout& layout, std::span<const Portion> portions);

// The model that a portion makes. Its `vocabulary` is still the whole model's. Throws an Error for
// a portion that the model does not have, or that divides a block of weights.
ModelLayout narrow(const ModelLayout& layout, const Portion& portion);

}  // namespace shoal
