#include "cli/process/loopback_names.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/base/lower_case.h"
#include "proto/transport/address.h"
#include "proto/transport/log.h"

namespace shoal::cli {
namespace {

constexpr std::string_view kMappedIpv4 = "::ffff:";

bool is_loopback(const std::string& host) { return Address{host}.is_loopback(); }

// The first of a name's addresses, if all of them are loopback.
std::optional<std::string> loopback_behind(const std::string& name) {
  const std::vector<std::string> hosts = resolve_host(name);
  if (hosts.empty() || !std::ranges::all_of(hosts, is_loopback)) return std::nullopt;
  return hosts.front();
}

}  // namespace

bool leads_to_own_machine(const std::string& host) {
  const std::string name = lower_case(host.ends_with('.') ? host.substr(0, host.size() - 1) : host);
  if (name.starts_with(kMappedIpv4)) return leads_to_own_machine(name.substr(kMappedIpv4.size()));
  return is_loopback(name) || Address{name}.is_wildcard() || name.ends_with(".localhost") ||
         loopback_behind(name);
}

std::string listening_host(std::string_view flag, const std::string& host) {
  if (Address{host}.is_numeric() || is_loopback(host)) return host;
  const std::optional<std::string> loopback = loopback_behind(host);
  if (!loopback) return host;
  log_warning(flag, ": on this machine ", host, " is ", *loopback,
              ", a loopback address, which no other machine can reach; for them, give this "
              "machine's network address, or 0.0.0.0");
  return *loopback;
}

std::string listening_address(std::string_view flag, const std::string& address) {
  if (address.empty()) return address;
  const Address given = parse_address(address);
  return Address{listening_host(flag, given.host), given.port}.text();
}

}  // namespace shoal::cli
