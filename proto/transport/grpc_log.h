#pragma once

namespace shoal {

// Sends gRPC's own log to the process's. A failed TLS handshake is a warning, at most once a minute
// for each reason, since peers redial and strangers may knock at will. The rest is for debugging.
void adopt_grpc_log();

}  // namespace shoal
