// The HOST:PORT addresses that nodes listen on and dial.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

struct Address {
  std::string host;  // a name, or an IP address without brackets
  uint16_t port = 0;

  // As `parse_address` reads it.
  std::string text() const;
  // Whether the host is an IP address, not a name.
  bool is_numeric() const;
  // Whether the host is 0.0.0.0 or ::, which stand for every interface.
  bool is_wildcard() const;
  // Whether only this machine can reach it. Of names, that is true of "localhost" alone.
  bool is_loopback() const;
};

// Whether it has only what a DNS name or an IPv4 address may have.
bool is_host_name(std::string_view host);

// Reads HOST:PORT or [IPV6]:PORT. Throws an Error that quotes anything else.
Address parse_address(std::string_view text);

// The IPv4 addresses of a name or, if it has none, its IPv6 ones; none if the lookup fails.
// Blocks for as long as the system's resolver does.
std::vector<std::string> resolve_host(const std::string& name);

}  // namespace shoal
