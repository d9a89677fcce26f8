// A tensor split's cut through a model. Each of a stage's partners holds a portion of every layer,
// which makes a narrower model of the same kind. Their layers' results add up to the whole one's.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <utility>

#include "engine/model/layout.h"

namespace shoal {

// Any range but the last may be empty.
struct Portion {
  Range heads;          // of queries: those of whole KV heads, or some of one KV head's
  Range key_heads;      // of the delta net, each with all its value heads
  Range ffn;            // hidden values of the dense FFN or the shared expert
  Range expert;         // hidden values of every routed expert
  Range tokens;         // rows of the embedding and the output head
  uint32_t others = 1;  // partners, whose terms it needs room for

  // Calls `visit` with each range of one portion, or with the same range of several.
  template <typename Visit, typename... Portions>
  static void each_range(Visit visit, Portions&... portions) {
    visit(portions.heads...), visit(portions.key_heads...), visit(portions.ffn...);
    visit(portions.expert...), visit(portions.tokens...);
  }

  // For reports.
  std::array<std::pair<const char*, Range>, 5> named_ranges() const {
    return {{{"heads", heads},
             {"key_heads", key_heads},
             {"ffn", ffn},
             {"expert", expert},
             {"tokens", tokens}}};
  }

  auto operator<=>(const Portion&) const = default;
};

Portion whole_portion(const ModelConfig& config);

// Cuts at multiples of these divide no block of quantized weights.
struct Grains {
  uint32_t heads = 1;
  uint32_t key_heads = 1;
  uint32_t ffn = 1;
  uint32_t expert = 1;
};

Grains grains_of(const ModelLayout& layout);

// Throws an Error unless the portions, in order, make up the model.
void check_adjoin(const ModelConfig& config, std::span<const Portion> portions);

// The model that a portion makes. Its `vocabulary` is still the whole model's. Throws an Error for
// a portion that the model does not have, or that divides a block.
ModelLayout narrow(const ModelLayout& layout, const Portion& portion);

}  // namespace shoal
