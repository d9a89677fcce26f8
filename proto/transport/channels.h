// The one place where connections between nodes are made, and so where they are secured.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "proto/transport/address.h"

namespace grpc {
class Channel;
class Server;
class ServerBuilder;
class Status;
}  // namespace grpc

namespace shoal {

inline constexpr const char* kDefaultTlsName = "shoal";

// How a node protects its links.
struct LinkSecurity {
  bool insecure = false;          // allow listening in plain text off loopback
  std::filesystem::path tls_dir;  // as in proto/transport/tls/node_files.h; empty for plain text
  std::string tls_name = kDefaultTlsName;

  bool uses_tls() const { return !tls_dir.empty(); }
};

// A channel with a connection of its own, so that bulk data on one never delays another.
// If this node's certificates have gone bad, every call on it fails.
std::shared_ptr<grpc::Channel> open_channel(const std::string& address,
                                            const LinkSecurity& security);

// For a user: why a call on such a channel failed, and what to check if TLS may be to blame.
std::string explain_failure(const grpc::Status& status, const LinkSecurity& security);

// Starts the services in `builder` on `address`, whose port is filled in if it was zero.
// Throws an Error if `security` forbids the address or names bad files, or if it cannot be bound.
std::unique_ptr<grpc::Server> start_server(grpc::ServerBuilder& builder, Address& address,
                                           const LinkSecurity& security);

}  // namespace shoal
