// The flags that protect the links between nodes.
#pragma once

#include <string>
#include <vector>

#include "cli/flags/flags.h"
#include "proto/transport/channels.h"

namespace shoal::cli {

void declare_link_flags(Flags& flags, LinkSecurity& security);

// Call before making any link. Throws an Error if the certificates will not do, and warns if they
// soon expire, or if one of `dialled` would be reached over the network in plain text.
void prepare_links(const LinkSecurity& security, const std::vector<std::string>& dialled);

// The flags that give a child process the same certificates.
std::vector<std::string> link_arguments(const LinkSecurity& security);

}  // namespace shoal::cli
