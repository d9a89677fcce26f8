#include "worker/berths.h"

#include <algorithm>
#include <utility>

#include "worker/weights/weight_store.h"

namespace shoal::worker {

Berth* Berths::take(const std::string& model) {
  const auto unfitness = [&](const Berth& berth) {
    return std::pair(berth.has_session, berth.model != model);
  };
  const auto best = std::ranges::min_element(berths_, {}, unfitness);
  const bool is_free = best != berths_.end() && !best->has_session;
  if (!is_free && berths_.size() == kMostBerths) return nullptr;
  const auto number = static_cast<uint32_t>(berths_.size());
  Berth& berth = is_free ? *best : berths_.emplace_back(Berth{.number = number});
  berth.has_session = true;
  berth.model = model;
  berth.keeping.reset();
  return &berth;
}

std::vector<uint32_t> Berths::vacant() const {
  std::vector<uint32_t> numbers;
  for (const Berth& berth : berths_) {
    if (!berth.has_session) numbers.push_back(berth.number);
  }
  return numbers;
}

bool Berths::make_room(const Berth& own, uint64_t bytes) {
  for (const Berth& other : berths_) {
    if (&other != &own) bytes += other.claimed_bytes;
  }
  if (bytes > memory_bytes_) return false;
  for (Berth& other : berths_) {
    if (&other == &own || other.claimed_bytes != 0) continue;
    if (bytes + other.on_device.bytes() > memory_bytes_) {
      other.on_device.free("another model needs the memory");
    }
    bytes += other.on_device.bytes();
  }
  return true;
}

}  // namespace shoal::worker
