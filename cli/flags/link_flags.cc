#include "cli/flags/link_flags.h"

#include "proto/transport/grpc_log.h"
#include "proto/transport/log.h"
#include "proto/transport/tls/node_files.h"

namespace shoal::cli {

void declare_link_flags(Flags& flags, LinkSecurity& security) {
  flags.group("Links between nodes");
  flags.value("--tls-dir", "DIR", security.tls_dir,
              "Use mutual TLS, with the ca.crt, tls.crt and tls.key in here (see `shoal certs`)");
  flags.value("--tls-name", "NAME", security.tls_name, "The DNS name in every node's certificate");
  flags.toggle("--insecure", security.insecure,
               "Without --tls-dir, allow listening in plain text off loopback");
}

void prepare_links(const LinkSecurity& security, const std::vector<std::string>& dialled) {
  adopt_grpc_log();
  if (security.uses_tls()) {
    const tls::NodeFiles files = tls::read_node_files(security.tls_dir, security.tls_name);
    write_log_line(files.expires_soon,
                   "links use mutual TLS; this node's certificate expires on " + files.expiry);
    return;
  }
  if (security.insecure) return;
  for (const std::string& address : dialled) {
    if (address.empty() || parse_address(address).is_loopback()) continue;
    log_warning("the link to ", address, " is plain text, which the network can read and forge; ",
                "use --tls-dir, or pass --insecure if you trust that network");
    return;
  }
}

std::vector<std::string> link_arguments(const LinkSecurity& security) {
  return {"--tls-dir=" + security.tls_dir.string(), "--tls-name=" + security.tls_name};
}

}  // namespace shoal::cli
