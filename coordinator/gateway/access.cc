#include "coordinator/gateway/access.h"

#include <strings.h>

#include <algorithm>

namespace shoal::gateway {
namespace {

// Its time depends on the length of `offered` alone.
bool matches_secret(std::string_view offered, std::string_view secret) {
  if (secret.empty()) return false;
  size_t difference = offered.size() ^ secret.size();
  for (size_t i = 0; i < offered.size(); ++i) {
    difference |= static_cast<uint8_t>(offered[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  const bool is_bearer = authorization.size() > kScheme.size() &&
                         strncasecmp(authorization.data(), kScheme.data(), kScheme.size()) == 0;
  return is_bearer ? authorization.substr(kScheme.size()) : std::string_view();
}

bool is_loopback_origin(std::string_view origin) {
  const size_t scheme_end = origin.find("://");
  if (scheme_end == std::string_view::npos) return false;
  std::string_view host = origin.substr(scheme_end + 3);
  if (!host.ends_with(']')) host = host.substr(0, host.rfind(':'));
  return host == "localhost" || host == "127.0.0.1" || host == "[::1]";
}

}  // namespace

bool AccessRules::has_valid_key(const HttpRequest& request) const {
  bool valid = api_keys.empty();
  for (const std::string& key : api_keys) {
    valid |= matches_secret(bearer_token(request.header("authorization")), key);
    valid |= matches_secret(request.header("x-api-key"), key);
  }
  return valid;
}

bool AccessRules::allows_origin(std::string_view origin) const {
  return is_loopback_origin(origin) || std::ranges::any_of(origins, [&](std::string_view allowed) {
           if (allowed.ends_with('/')) allowed.remove_suffix(1);
           return allowed == "*" || allowed == origin;
         });
}

}  // namespace shoal::gateway
