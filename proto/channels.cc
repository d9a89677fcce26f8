#include "proto/channels.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netdb.h>

#include "engine/base/error.h"
#include "engine/base/file_descriptor.h"

namespace shoal {
namespace {

// Room for a step's activations, or for all the logits of a step.
constexpr int kMaxMessageBytes = 1 << 30;
constexpr int kMaxReconnectMilliseconds = 2000;

// gRPC gives the reason only in its own log, and not in words for a user.
void check_can_bind(const Address& address) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int code = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &first)) {
    fail("cannot listen on ", address.text(), ": ", gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, &freeaddrinfo);
  // Of a name's several addresses gRPC needs only one.
  if (first->ai_next != nullptr) return;
  const FileDescriptor probe(socket(first->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (!probe || setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(probe.get(), first->ai_addr, first->ai_addrlen) != 0) {
    fail_with_errno("cannot listen on ", address.text());
  }
}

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
  check_can_bind(address);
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
