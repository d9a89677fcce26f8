#include "proto/transport/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <memory>
#include <optional>

#include "engine/base/error.h"

namespace shoal {
namespace {

template <typename Ip>
std::optional<Ip> parse_ip(int family, const std::string& host) {
  Ip ip{};
  if (inet_pton(family, host.c_str(), &ip) != 1) return std::nullopt;
  return ip;
}

std::optional<in_addr> ipv4(const std::string& host) { return parse_ip<in_addr>(AF_INET, host); }
std::optional<in6_addr> ipv6(const std::string& host) { return parse_ip<in6_addr>(AF_INET6, host); }

std::vector<std::string> look_up(const std::string& name, int family) {
  const addrinfo hints{.ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, &freeaddrinfo);
  std::vector<std::string> hosts;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> host{};
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, host.data(), host.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      hosts.emplace_back(host.data());
    }
  }
  return hosts;
}

}  // namespace

std::string Address::text() const {
  return ipv6(host) ? concat("[", host, "]:", port) : concat(host, ":", port);
}

bool Address::is_numeric() const { return ipv4(host) || ipv6(host); }

bool Address::is_wildcard() const { return host == "0.0.0.0" || host == "::"; }

bool Address::is_loopback() const {
  if (const auto ip = ipv4(host)) return ntohl(ip->s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  if (const auto ip = ipv6(host)) return IN6_IS_ADDR_LOOPBACK(&*ip);
  return host == "localhost";
}

bool is_host_name(std::string_view host) {
  return !host.empty() && std::ranges::all_of(host, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  });
}

Address parse_address(std::string_view text) {
  if (const size_t colon = text.rfind(':'); colon != std::string_view::npos) {
    const std::string_view host = text.substr(0, colon);
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    Address address{.host = std::string(bracketed ? host.substr(1, host.size() - 2) : host)};
    const char* end = text.data() + text.size();
    const auto port = std::from_chars(text.data() + colon + 1, end, address.port);
    const bool has_host = bracketed ? ipv6(address.host).has_value() : is_host_name(host);
    if (has_host && port.ec == std::errc() && port.ptr == end) return address;
  }
  fail("'", text, "' is not an address: write HOST:PORT, such as 192.168.1.7:7070 or [::1]:7070");
}

std::vector<std::string> resolve_host(const std::string& name) {
  // One family only: a machine with both would look like two, of which one may never answer.
  std::vector<std::string> hosts = look_up(name, AF_INET);
  return hosts.empty() ? look_up(name, AF_INET6) : hosts;
}

}  // namespace shoal
