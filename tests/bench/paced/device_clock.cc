#include "tests/bench/paced/device_clock.h"

#include <thread>

#include "engine/base/error.h"

namespace shoal::paced {

DeviceClock::DeviceClock(const std::filesystem::path& timeline) : timeline_(timeline) {
  if (!timeline_) fail_with_errno("cannot write ", timeline.string());
}

void DeviceClock::enqueue(double seconds) {
  if (const Time now = Time::clock::now(); now > done_at_) {
    end_stretch();
    busy_since_ = done_at_ = now;
  }
  done_at_ += std::chrono::round<Time::duration>(std::chrono::duration<double>(seconds));
}

void DeviceClock::sleep_until(Time time) {
  end_stretch();
  timeline_.flush();
  std::this_thread::sleep_until(time);
}

void DeviceClock::end_stretch() {
  if (busy_since_ == done_at_) return;
  const auto stamp = [](Time time) {
    return std::chrono::nanoseconds(time.time_since_epoch()).count();
  };
  timeline_ << stamp(busy_since_) << ' ' << stamp(done_at_) << ' ' << rows_ << '\n';
  busy_since_ = done_at_;
}

}  // namespace shoal::paced
