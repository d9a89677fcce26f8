#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "coordinator/cluster/transfer.h"

namespace shoal::cluster {

// Delivers the weights of the next plan while the present one runs, so that this is given up only
// for one that can be had, and then only for the time of a load. Only the loop's thread may call.
class Staging {
 public:
  Staging(const Transfer::Context& context, const director::Attempt& next, const Placement& present,
          const Sessions& sessions);

  uint64_t epoch() const { return epoch_; }
  bool done() const { return transfers_.empty() && !setback_; }
  const std::optional<director::Setback>& setback() const { return setback_; }

 private:
  const uint64_t epoch_;
  std::optional<director::Setback> setback_;
  std::map<std::string, Transfer> transfers_;  // that are under way
};

}  // namespace shoal::cluster
