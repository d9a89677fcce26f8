#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/fit/search.h"

namespace shoal::fit {

// What a fitted file must keep to: a size, or else what some workers can serve.
struct Budget {
  uint64_t file_bytes = UINT64_MAX;
  std::function<bool(ModelLayout)> is_served;
  std::function<std::string(ModelLayout)> why_unserved;  // for one that is not
  bool is_split_by_tensors = false;

  bool holds(const Model& model, const Choice& choice) const;
};

struct Chosen {
  Model model;
  Choice choice;  // whose damages include the pruning's
};

// Chooses how many experts to keep together with the types. Borrows all that it is given.
class Chooser {
 public:
  // `counts` are the numbers of experts that may be kept, from the most down.
  Chooser(const Model& weighed, std::span<const Menu> menus, std::span<const uint32_t> counts,
          const hub::ImportanceMatrix& importance, const std::map<uint32_t, double>& when_pruned)
      : weighed_(weighed),
        menus_(menus),
        counts_(counts),
        importance_(importance),
        when_pruned_(when_pruned) {}

  // With the least damage, if any fits.
  std::optional<Chosen> best_within(const Budget& budget) const;
  // With the fewest experts and the smallest types.
  Chosen smallest() const;
  // The smallest file whose measured damage is at most `most`, if any is.
  std::optional<uint64_t> least_bytes_within(double most) const;

 private:
  // With `short_blocks`, no network's last matrix has blocks of over 32 weights, if it has a
  // choice.
  Ladder ladder_of(const Model& pruned, bool short_blocks = false) const;
  double damage_of_keeping(uint32_t count) const;

  const Model& weighed_;
  std::span<const Menu> menus_;
  std::span<const uint32_t> counts_;
  const hub::ImportanceMatrix& importance_;
  const std::map<uint32_t, double>& when_pruned_;
};

}  // namespace shoal::fit
