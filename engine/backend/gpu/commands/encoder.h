// The commands that only encoders need.
#pragma once

#include "engine/backend/gpu/commands/basics.h"

namespace shoal::gpu {

struct Gelu {
  float* values;
  uint64_t count;

  Grid grid() const { return {blocks_for(count)}; }
  bool operator==(const Gelu&) const = default;
};

struct AttendBothWays {
  Step step;
  const float *queries, *keys, *values;
  float* output;
  uint32_t count, heads, kv_heads, head_size;
  float scale;

  Grid grid() const { return {count, ceil_div(heads, kBlockTeams)}; }
  bool operator==(const AttendBothWays&) const = default;
};

}  // namespace shoal::gpu
