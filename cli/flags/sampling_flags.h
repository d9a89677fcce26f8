#pragma once

#include <cstdint>
#include <optional>

#include "cli/flags/flags.h"
#include "coordinator/gateway/api/json.h"
#include "engine/sampling/sampler.h"

namespace shoal::cli {

// Sampling settings that take the place of the model file's.
class SamplingFlags {
 public:
  void declare(Flags& flags);

  // Throws an Error that names a value out of range.
  void apply(SamplingParams& params) const;

  // Adds those that were given to a request's body.
  void add_fields(gateway::Json& fields) const;

  // None for a random one.
  std::optional<uint64_t> seed() const;

 private:
  std::optional<float> temperature_;
  std::optional<uint32_t> top_k_;
  std::optional<float> top_p_;
  std::optional<float> min_p_;
  std::optional<float> presence_penalty_;
  std::optional<float> frequency_penalty_;
  std::optional<float> repeat_penalty_;
  std::optional<int32_t> penalty_window_;
  int64_t seed_ = -1;
};

}  // namespace shoal::cli
