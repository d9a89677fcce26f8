#include "coordinator/director/context_waits.h"

#include <algorithm>
#include <ranges>

namespace shoal::director {
namespace {

// For open requests that were promised more than new ones are.
constexpr uint32_t kBeyondThePromise = UINT32_MAX;

auto first_wait_above(auto& waits, uint32_t length) {
  return std::find_if(waits.upper_bound(length), waits.end(),
                      [](const auto& entry) { return entry.second.deadline() != kNever; });
}

}  // namespace

void ContextWaits::lose(Time now, uint32_t context) {
  waits_.try_emplace(context, faults_).first->second.begin(now);
}

void ContextWaits::settle(Time now, uint32_t context, uint32_t promised,
                          uint32_t longest_sequence) {
  const bool beyond_the_promise = longest_sequence >= promised;
  for (auto& [awaited, wait] : waits_) {
    if (awaited <= context || (awaited > promised && !beyond_the_promise)) wait.end(now);
  }
  std::erase_if(waits_, [&](const auto& entry) { return entry.second.is_blank(now); });
  if (context < promised) lose(now, promised);
  if (beyond_the_promise) lose(now, kBeyondThePromise);
}

void ContextWaits::extend(Duration time) {
  for (auto& [awaited, wait] : waits_) wait.extend(time);
}

Patience& ContextWaits::wait_of(uint32_t length) {
  return first_wait_above(waits_, length)->second;
}

Time ContextWaits::deadline_of(uint32_t length) const {
  const auto wait = first_wait_above(waits_, length);
  return wait == waits_.end() ? kNever : wait->second.deadline();
}

std::pair<uint32_t, Time> ContextWaits::most_awaited(Time now) const {
  for (const auto& [awaited, wait] : waits_ | std::views::reverse) {
    if (wait.deadline() != kNever && now < wait.deadline()) return {awaited, wait.deadline()};
  }
  return {0, kNever};
}

}  // namespace shoal::director
