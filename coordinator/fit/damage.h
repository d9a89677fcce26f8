// What each choice is expected to cost a model, as KL divergence from its source.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "coordinator/fit/study.h"

namespace shoal::fit {

struct Option {
  WeightType type;
  double damage = 0;
};

// The damages of different tensors add up.
struct Menu {
  std::vector<Option> options;  // at least one
  // Whether a trial has measured them. If not, they are guesses, which only rank the options.
  bool is_measured = false;
};

// One for each tensor. Without a study, every tensor of a role is taken to matter alike.
std::vector<Menu> menus_of(const Model& weighed, const Study* study, unsigned threads);

// Of keeping so many of `all` experts, from the counts that were tried.
double pruning_damage(const std::map<uint32_t, double>& when_pruned, uint32_t kept, uint32_t all);

}  // namespace shoal::fit
