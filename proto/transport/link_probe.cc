#include "proto/transport/link_probe.h"

#include <algorithm>

namespace shoal {
namespace {

constexpr size_t kRoundTrips = 21;
constexpr size_t kFirstBallast = size_t{128} << 10;
constexpr size_t kLastBallast = size_t{4} << 20;
// Probes that take this long to pass say enough about a slow link. One alone may be a hiccup.
constexpr double kLongSeconds = 0.025;
constexpr unsigned kEnoughLongProbes = 2;

}  // namespace

std::optional<v1::Probe> LinkProbe::next() {
  if (sent_at_) {
    const double seconds = std::chrono::duration<double>(Clock::now() - *sent_at_).count();
    if (ballast_ == 0) {
      round_trips_.push_back(seconds);
      if (round_trips_.size() == kRoundTrips) ballast_ = kFirstBallast;
    } else {
      const double passing = std::max(seconds - round_trip(), seconds / 2);
      // The two largest count: a small one may pass within a shaper's burst.
      const double previous = bytes_per_second_;
      bytes_per_second_ = static_cast<double>(ballast_) / passing;
      if (passing > kLongSeconds) ++long_probes_;
      if (long_probes_ == kEnoughLongProbes || ballast_ == kLastBallast) {
        bytes_per_second_ = std::max(bytes_per_second_, previous);
        return std::nullopt;
      }
      ballast_ *= 2;
    }
  }
  v1::Probe probe;
  probe.mutable_ballast()->resize(ballast_);
  sent_at_ = Clock::now();
  return probe;
}

v1::LinkSpeed LinkProbe::result() const {
  v1::LinkSpeed speed;
  speed.set_round_trip_seconds(round_trip());
  speed.set_bytes_per_second(bytes_per_second_);
  return speed;
}

// The median, which leaves out the first probe's wait for the connection.
double LinkProbe::round_trip() const {
  std::vector<double> sorted = round_trips_;
  std::ranges::sort(sorted);
  return sorted[sorted.size() / 2];
}

}  // namespace shoal
