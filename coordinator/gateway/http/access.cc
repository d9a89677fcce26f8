#include "coordinator/gateway/http/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <strings.h>

#include <algorithm>
#include <array>

#include "engine/base/lower_case.h"
#include "proto/transport/address.h"

namespace shoal::gateway {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

// Keys are compared by their digests, so that the time taken tells nothing of a key or its length.
Digest digest_of(std::string_view key) {
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(), digest.data());
  return digest;
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  const bool is_bearer = authorization.size() > kScheme.size() &&
                         strncasecmp(authorization.data(), kScheme.data(), kScheme.size()) == 0;
  return is_bearer ? authorization.substr(kScheme.size()) : std::string_view();
}

// Of "HOST", "HOST:PORT" or "SCHEME://HOST:PORT/", without an IPv6 address's brackets.
std::string host_of(std::string_view text) {
  if (const size_t scheme_end = text.find("://"); scheme_end != std::string_view::npos) {
    text.remove_prefix(scheme_end + 3);
  }
  return lower_case(text.starts_with('[') ? text.substr(1, text.find(']') - 1)
                                          : text.substr(0, text.find_first_of(":/")));
}

// Whether no stranger can decide, through public DNS, where it leads.
bool is_private_host(const std::string& host) {
  return Address{host}.is_numeric() || host.find('.') == std::string::npos ||
         host.ends_with(".localhost") || host.ends_with(".local") || host.ends_with(".internal");
}

}  // namespace

bool is_loopback_origin(std::string_view origin) { return Address{host_of(origin)}.is_loopback(); }

bool AccessRules::has_several_keys() const {
  return std::ranges::any_of(api_keys, [&](const std::string& key) { return key != api_keys[0]; });
}

std::optional<Caller> AccessRules::identify(const HttpRequest& request) const {
  if (api_keys.empty()) return Caller{.sees_usage = true};
  const std::array offered = {digest_of(bearer_token(request.header("authorization"))),
                              digest_of(request.header("x-api-key"))};
  std::optional<uint32_t> found;
  for (uint32_t index = 0; index < api_keys.size(); ++index) {
    const Digest wanted = digest_of(api_keys[index]);
    for (const Digest& digest : offered) {
      const bool same = CRYPTO_memcmp(digest.data(), wanted.data(), wanted.size()) == 0;
      if (same && !api_keys[index].empty()) found = index;
    }
  }
  if (!found) return std::nullopt;
  const bool is_monitor = std::ranges::count(monitor_keys, api_keys[*found]) > 0;
  return Caller{.key = *found, .sees_usage = is_monitor || !has_several_keys()};
}

bool AccessRules::allows_origin(const HttpRequest& request) const {
  const std::string_view origin = request.header("origin");
  if (origin.empty() || is_loopback_origin(origin)) return true;
  // A stranger who points a public name at the gateway looks like its own page, but has no key.
  const std::string host(request.header("host"));
  const bool is_own = origin == "http://" + host || origin == "https://" + host;
  if (is_own && (!api_keys.empty() || is_private_host(host_of(host)))) return true;
  return std::ranges::any_of(origins, [&](std::string_view allowed) {
    if (allowed.ends_with('/')) allowed.remove_suffix(1);
    return allowed == "*" || allowed == origin;
  });
}

bool AccessRules::allows_host(std::string_view host) const {
  if (!on_loopback || !api_keys.empty()) return true;
  const std::string name = host_of(host);
  return is_private_host(name) || std::ranges::any_of(origins, [&](std::string_view allowed) {
           return allowed == "*" || host_of(allowed) == name;
         });
}

bool AccessRules::admits(const HttpRequest& request) const {
  return allows_origin(request) && allows_host(request.header("host")) && identify(request);
}

}  // namespace shoal::gateway
