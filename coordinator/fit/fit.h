// Making a model fit a budget, by dropping experts and by choosing a type for each tensor.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "coordinator/convert/convert.h"
#include "coordinator/fit/chooser.h"
#include "coordinator/fit/listener.h"
#include "coordinator/fit/texts.h"

namespace shoal::fit {

struct FitOptions {
  Budget budget;
  std::optional<Texts> texts;
  // Rounding goes by this, for the tensors that it has. Its scores count only without texts.
  std::optional<hub::ImportanceMatrix> importance;
  uint32_t kept_experts = 0;   // zero to choose
  double most_divergence = 1;  // that is expected of a file worth making, in nats
  std::filesystem::path output;
  std::filesystem::path importance_output;  // empty for none
  std::filesystem::path cache_dir;
  bool dry_run = false;  // writes no model
  unsigned threads = 0;  // zero for all
};

struct Fitted {
  hub::Conversion file;
  ModelLayout layout;  // only for plans: its slices are of no file
  uint32_t source_experts = 0;
  // These need a text, and the last also a file that was written.
  std::optional<uint32_t> unreached_experts;
  std::optional<double> expected_divergence;
  std::vector<double> divergences;  // of each held-out token that is scored
};

// The output appears whole or not at all. Memory holds about one layer of the source at a time.
// Throws an Error for a budget that would ruin the model, with the least that would do.
Fitted fit(const gguf::File& source, const FitOptions& options, const Listener& listener);

}  // namespace shoal::fit
