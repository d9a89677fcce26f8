// The one place where connections between nodes are made, and so where they are secured.
#pragma once

#include <memory>
#include <string>

#include "proto/address.h"

namespace grpc {
class Channel;
class Server;
class ServerBuilder;
}  // namespace grpc

namespace shoal {

// How a node protects its links.
struct LinkSecurity {
  bool insecure = false;  // allow listening in plain text off loopback
};

// A channel with a connection of its own, so that bulk data on one never delays another.
std::shared_ptr<grpc::Channel> open_channel(const std::string& address,
                                            const LinkSecurity& security);

// Starts the services in `builder` on `address`, whose port is filled in if it was zero.
// Throws an Error if `security` forbids the address, or if it cannot be bound.
std::unique_ptr<grpc::Server> start_server(grpc::ServerBuilder& builder, Address& address,
                                           const LinkSecurity& security);

}  // namespace shoal
