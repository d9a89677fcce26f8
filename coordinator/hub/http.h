// The hub's HTTP: redirects, the token, time-outs, and what each kind of failure means.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "coordinator/hub/hub.h"

namespace shoal::hub {

// The hub was there, and the same request may well work in a moment.
class Interrupted : public Unreachable {
 public:
  using Unreachable::Unreachable;
};

// Is given the body piece by piece, with each piece's place in the whole. It may throw.
using BodySink = std::function<void(uint64_t offset, std::string_view bytes)>;

// Gets `path` from the endpoint, asking for its bytes from `offset` on; a server may start at zero
// all the same. Returns the Link header. Throws Refused, Unreachable or Interrupted.
std::string http_get(const Settings& settings, const std::string& path, uint64_t offset,
                     const BodySink& sink);

// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);

// Runs `attempt` again after each Interrupted, with growing pauses, until a few in a row have
// failed without `progress` reaching a new height.
void with_retries(const std::function<void()>& attempt, const std::function<uint64_t()>& progress);

}  // namespace shoal::hub
