#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace shoal {

// How a running shard reaches the holders of the other portions of its layers. They all run the
// same steps, and so make the same exchanges in the same order. Called on the shard's thread; any
// method may throw to abandon the step.
class Partners {
 public:
  // Exchanges that have been sent and not yet received.
  static constexpr uint32_t kMostUnderWay = 4;

  virtual ~Partners() = default;

  // This shard's place in the order of the portions.
  virtual uint32_t rank() const = 0;

  // Whether a step is long enough to be run in halves, each exchanged while the other is computed.
  virtual bool overlaps(uint32_t rows) const = 0;

  // Has `fill` write `count` values, and sends them to every other partner without waiting.
  virtual void send(size_t count, const std::function<void(std::span<float>)>& fill) = 0;

  // Ends the oldest exchange that has been sent. Returns every partner's values by rank, this one's
  // among them, valid until the next call of either function. Their counts are not checked.
  virtual std::span<const std::span<const float>> receive() = 0;
};

}  // namespace shoal
