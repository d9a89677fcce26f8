#pragma once

#include <optional>
#include <string>

namespace shoal::cli {

// One answer of a gateway's /cluster.
struct StatusSample {
  std::string json;
  double seconds = 0;  // when it was taken
};

// What `shoal status` prints; with the rates since `earlier`, if there is one. None if the JSON is
// not a gateway's.
std::optional<std::string> status_report(const StatusSample& now,
                                         const StatusSample* earlier = nullptr);

}  // namespace shoal::cli
