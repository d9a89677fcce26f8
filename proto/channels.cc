#include "proto/channels.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "engine/base/error.h"

namespace shoal {
namespace {

// Room for a step's activations, or for all the logits of a step.
constexpr int kMaxMessageBytes = 1 << 30;
constexpr int kMaxReconnectMilliseconds = 2000;

}  // namespace

std::shared_ptr<grpc::Channel> open_channel(const std::string& address,
                                            const LinkSecurity& /*security*/) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kMaxReconnectMilliseconds);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // A step is never retried, so gRPC need not keep copies.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A proxy set for downloads must not carry the cluster's traffic.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // The scheme keeps a host that is called "unix" from being read as one.
  return grpc::CreateCustomChannel("dns:///" + address, grpc::InsecureChannelCredentials(),
                                   arguments);
}

std::unique_ptr<grpc::Server> start_server(grpc::ServerBuilder& builder, Address& address,
                                           const LinkSecurity& security) {
  if (!address.is_loopback() && !security.insecure) {
    fail("refusing to listen on ", address.text(),
         " in plain text, where anyone on the network could connect: pass --insecure if you trust "
         "that network");
  }
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // Or two nodes could share a port, each taking some of the other's connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  int port = 0;
  builder.AddListeningPort(address.text(), grpc::InsecureServerCredentials(), &port);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) {
    fail("cannot listen on ", address.text(),
         ": the port is in use, or the address is not this machine's");
  }
  address.port = static_cast<uint16_t>(port);
  return server;
}

}  // namespace shoal
