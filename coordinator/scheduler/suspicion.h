#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/base/numbers.h"

namespace shoal {

// The evidence that a request brings workers down. Arithmetic repeats exactly, so a request that is
// the cause meets each fault at the same token, while a failing machine strikes anywhere.
class Suspicion {
 public:
  // A fault has ended an epoch while these of its tokens were in flight.
  void note_fault(Range in_flight, uint32_t length) {
    const Range shared{std::max(place_.first, in_flight.first),
                       std::min(place_.end, in_flight.end)};
    const bool same_place = shared.first < shared.end;
    place_ = same_place ? shared : in_flight;
    faults_in_place_ = same_place ? faults_in_place_ + 1 : 1;
    ++faults_;
    length_at_fault_ = length;
  }

  // The first token after a fault comes from the replay, and does not show that it can decode. A
  // request that cannot gains a token at each fault, so a place at its end moves with that end.
  void note_token(uint32_t length) {
    if (length > length_at_fault_ + 1) {
      *this = {};
    } else if (place_.end == length - 1) {
      place_.end = length;
    }
  }

  uint32_t faults() const { return faults_; }
  bool is_suspect() const { return faults_ >= kFaultsOfSuspect; }
  bool is_culprit() const {
    return faults_in_place_ >= kFaultsInOnePlace || faults_ >= kFaultsAnywhere;
  }

 private:
  static constexpr uint32_t kFaultsOfSuspect = 2;
  static constexpr uint32_t kFaultsInOnePlace = 4;
  // A request that exhausts something, such as memory, strikes only near one place.
  static constexpr uint32_t kFaultsAnywhere = 16;

  uint32_t faults_ = 0;  // in a row
  uint32_t faults_in_place_ = 0;
  Range place_;  // the tokens that were in flight at each of those
  uint32_t length_at_fault_ = 0;
};

}  // namespace shoal
