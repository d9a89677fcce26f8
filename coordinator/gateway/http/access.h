#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/gateway/http/http_server.h"

namespace shoal::gateway {

// Of a URL, or of an Origin header.
bool is_loopback_origin(std::string_view origin);

// Who has sent a request.
struct Caller {
  uint32_t key = 0;  // which of the keys it has; zero if none is asked for
  // Whether it may see figures that follow from requests. Counts of tokens, bytes or experts'
  // picks tell a prompt from others, so they are for one who has no other party to learn about.
  bool sees_usage = false;
};

// Who may use the gateway.
struct AccessRules {
  std::vector<std::string> api_keys;      // with none, no key is asked for
  std::vector<std::string> monitor_keys;  // those of them that see usage, if there are several
  // Web pages that may call, such as "https://chat.example", or "*" for all. Pages from the
  // browser's own machine always may, and the gateway's own unless its name could be a stranger's.
  std::vector<std::string> origins;
  bool on_loopback = false;  // whether only this machine can reach the gateway

  bool has_several_keys() const;
  // By its key, as a bearer token or as `x-api-key`. None if it lacks one that is asked for.
  std::optional<Caller> identify(const HttpRequest& request) const;
  // A request with no Origin header passes.
  bool allows_origin(const HttpRequest& request) const;
  // Against DNS rebinding, where a web page points its own name at 127.0.0.1 to reach a gateway
  // that relies on loopback alone. `host` is the Host header.
  bool allows_host(std::string_view host) const;
  // All three.
  bool admits(const HttpRequest& request) const;
};

}  // namespace shoal::gateway
