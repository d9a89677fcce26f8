#include "engine/model/portion.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <variant>

#include "engine/base/error.h"

namespace shoal {
namespace {

// Calls `visit(body, tensors)` for each block, those of the MTP head included.
template <typename Layout, typename Visit>
void each_body(Layout& layout, Visit visit) {
  const auto in_layer = [&](auto& blocks, auto& tensors) {
    for (size_t index = 0; index < blocks.size(); ++index) {
      std::visit([&](auto& body) { visit(body, tensors[index]); }, blocks[index].body);
    }
  };
  for (uint32_t index = 0; index < layout.config.layers(); ++index) {
    in_layer(layout.config.trunk[index], layout.layers[index]);
  }
  if (layout.mtp) in_layer(layout.config.mtp_layer, layout.mtp->layer);
}

// Calls `visit` with each range of `one`, and the same range of `other`.
template <typename OnePortion, typename Visit>
void each_pair_of_ranges(OnePortion& one, const Portion& other, Visit visit) {
  if (!std::ranges::equal(std::views::keys(one.cuts), std::views::keys(other.cuts))) {
    fail("a portion does not name the model's axes");
  }
  for (auto& [axis, range] : one.cuts) visit(range, other.cuts.at(axis));
  visit(one.tokens, other.tokens);
}

}  // namespace

std::vector<std::pair<std::string, Range>> Portion::named_ranges() const {
  std::vector<std::pair<std::string, Range>> named;
  Cuts rest = cuts;
  for (const char* axis : {"heads", "key_heads", "ffn", "expert"}) {
    named.emplace_back(axis, range_on(cuts, axis));
    rest.erase(axis);
  }
  named.insert(named.end(), rest.begin(), rest.end());
  named.emplace_back("tokens", tokens);
  return named;
}

std::vector<Axis> axes_of(const ModelLayout& layout) {
  std::vector<Axis> axes;
  each_body(layout, [&](const auto& body, const BlockLayout& tensors) {
    for (const Axis& axis : body.axes(tensors)) {
      const auto known = std::ranges::find(axes, axis.name, &Axis::name);
      if (known == axes.end()) {
        axes.push_back(axis);
        continue;
      }
      invariant(known->size == axis.size && known->group == axis.group,
                "a family gives axes of different shapes different names");
      known->grain = std::lcm(known->grain, axis.grain);
    }
  });
  return axes;
}

Portion whole_portion(const ModelLayout& layout) {
  Portion whole{.tokens = {0, layout.config.vocabulary}};
  for (const Axis& axis : axes_of(layout)) whole.cuts.emplace(axis.name, Range{0, axis.size});
  return whole;
}

void check_adjoin(const ModelLayout& layout, std::span<const Portion> portions) {
  const Portion whole = whole_portion(layout);
  Portion covered{.cuts = whole.cuts};
  for (auto& [axis, range] : covered.cuts) range = {};
  for (const Portion& portion : portions) {
    each_pair_of_ranges(covered, portion, [](Range& so_far, Range next) {
      if (next.first != so_far.end) fail("the partners' portions do not adjoin");
      so_far.end = next.end;
    });
  }
  if (covered != whole) fail("the partners' portions do not cover the model");
}

ModelLayout narrow(const ModelLayout& layout, const Portion& portion) {
  each_pair_of_ranges(portion, whole_portion(layout), [](Range part, Range all) {
    if (part.first <= part.end && part.end <= all.end) return;
    fail("a portion names ", part.first, " to ", part.end, " where the model has ", all.end);
  });
  if (portion.tokens.empty()) fail("a portion has no tokens");

  ModelLayout narrowed = layout;
  narrowed.config.tokens = portion.tokens;
  narrowed.config.other_partners = portion.others;
  each_body(narrowed,
            [&](auto& body, BlockLayout& tensors) { body.narrow(portion.cuts, tensors); });
  keep_rows(narrowed.embedding, {portion.tokens});
  keep_rows(narrowed.output, {portion.tokens});
  if (narrowed.mtp) {
    keep_rows(narrowed.mtp->embedding, {portion.tokens});
    keep_rows(narrowed.mtp->output, {portion.tokens});
  }
  return narrowed;
}

}  // namespace shoal
