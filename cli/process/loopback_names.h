// Names that lead to this machine alone, as its own name does on Debian and Ubuntu (127.0.1.1).
// These block for as long as the system's resolver does.
#pragma once

#include <string>
#include <string_view>

namespace shoal::cli {

// Whether whoever dials `host` reaches their own machine.
bool leads_to_own_machine(const std::string& host);

// The host to listen on, for `host` as `flag` gave it. A name that resolves to loopback gets a
// warning, and becomes that address, so that all which follows knows it for what it is.
std::string listening_host(std::string_view flag, const std::string& host);

// The same for HOST:PORT, which may be empty.
std::string listening_address(std::string_view flag, const std::string& address);

}  // namespace shoal::cli
