#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "coordinator/convert/importance.h"
#include "coordinator/fit/type_errors.h"

namespace shoal::fit {

// What calibration has learned of a model, or of one of its layers. None of it depends on a budget.
// Divergences are means over a trial's tokens, in nats.
struct Study {
  hub::ImportanceMatrix importance;
  std::map<std::string, TypeErrors> errors;  // by tensor
  // With that one tensor coarse, and every router held to the source's choices. Small changes then
  // have smooth effects, which add up.
  std::map<std::string, double> when_coarse;
  double when_all_coarse = 0;              // with the routers free
  std::map<uint32_t, double> when_pruned;  // by how many experts are kept
  std::vector<float> held_out_states;      // of the scored rows, for the output matrix

  // The file appears whole or not at all, and is for its owner only.
  void save(const std::filesystem::path& path) const;
  // Adds what such a file holds. Throws an Error if it is damaged.
  void load(const std::filesystem::path& path);
};

}  // namespace shoal::fit
