#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "proto/transport/event_loop.h"

namespace shoal {

// Measures a link with probes that the other end echoes: empty ones for the round trip, then ever
// larger ones for the throughput. Call `next` to begin and at each echo, and send what it returns.
class LinkProbe {
 public:
  // Nothing once the result is known.
  std::optional<v1::Probe> next();

  v1::LinkSpeed result() const;

 private:
  double round_trip() const;

  std::optional<Clock::time_point> sent_at_;
  size_t ballast_ = 0;  // of the last probe
  unsigned long_probes_ = 0;
  std::vector<double> round_trips_;
  double bytes_per_second_ = 0;
};

}  // namespace shoal
