#include "proto/transport/channels.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netdb.h>

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/file_descriptor.h"
#include "proto/transport/tls/credentials.h"
#include "proto/transport/tls/node_files.h"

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

std::shared_ptr<grpc::ChannelCredentials> channel_credentials(const LinkSecurity& security) {
  if (!security.uses_tls()) return grpc::InsecureChannelCredentials();
  try {
    return tls::dialling_credentials(security.tls_dir, security.tls_name);
  } catch (const Error&) {
    return nullptr;  // gRPC then fails each call, and `explain_failure` finds the cause
  }
}

std::shared_ptr<grpc::ServerCredentials> server_credentials(const Address& address,
                                                            const LinkSecurity& security) {
  if (security.uses_tls()) return tls::listening_credentials(security.tls_dir, security.tls_name);
  if (!address.is_loopback() && !security.insecure) {
    fail("refusing to listen on ", address.text(),
         " in plain text, where anyone on the network could connect: use --tls-dir (`shoal certs` "
         "makes one), or pass --insecure if you trust that network");
  }
  return grpc::InsecureServerCredentials();
}

std::string fault_in_own_files(const LinkSecurity& security) {
  try {
    if (security.uses_tls()) tls::read_node_files(security.tls_dir, security.tls_name);
    return "the certificates were being replaced";
  } catch (const Error& error) {
    return error.what();
  }
}

// gRPC puts the system's own words last, after several of its own, which may open brackets.
std::string innermost_cause(const std::string& message) {
  const size_t last = message.rfind(": ");
  std::string cause = last == std::string::npos ? message : message.substr(last + 2);
  const auto closes_one = [&](char open, char close) {
    return cause.ends_with(close) &&
           std::ranges::count(cause, close) > std::ranges::count(cause, open);
  };
  while (closes_one('(', ')') || closes_one('[', ']')) cause.pop_back();
  return cause;
}

}  // namespace

std::shared_ptr<grpc::Channel> open_channel(const std::string& address,
                                            const LinkSecurity& security) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kMaxReconnectMilliseconds);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // A step is never retried, so gRPC need not keep copies.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A proxy set for downloads must not carry the cluster's traffic.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // The scheme keeps a host that is called "unix" from being read as one.
  return grpc::CreateCustomChannel("dns:///" + address, channel_credentials(security), arguments);
}

std::string explain_failure(const grpc::Status& status, const LinkSecurity& security) {
  const std::string& message = status.error_message();
  const auto says = [&](const char* words) { return message.find(words) != std::string::npos; };
  if (status.ok() || status.error_code() == grpc::CANCELLED) return "it closed the stream";
  if (status.error_code() == grpc::UNIMPLEMENTED) return "something else listens there";
  // No node sends this code. gRPC gives it to a channel that has no credentials.
  if (status.error_code() == grpc::INVALID_ARGUMENT && security.uses_tls()) {
    return fault_in_own_files(security);
  }
  if (says("wrong version number")) return "it does not speak TLS; give it --tls-dir too";
  if (says("certificate verify failed")) {
    return "its certificate is from another CA, or has expired; compare the two nodes' ca.crt";
  }
  if (says(tls::kWrongName)) {
    return concat("its certificate lacks the name '", security.tls_name, "'; compare --tls-name");
  }
  // A listener that rejects a caller does not say why.
  constexpr std::array kHangUps = {
      "Socket closed",          "reset by peer",    "Broken pipe",       "Handshake read failed",
      "Handshake write failed", "handshake failed", "Secure read failed"};
  if (says("failed to connect") && std::ranges::any_of(kHangUps, says)) {
    return security.uses_tls() ? "it hung up in the TLS handshake; check that it has --tls-dir, "
                                 "with this node's CA and --tls-name"
                               : "it hung up at once; if it has --tls-dir, this node needs it too";
  }
  return innermost_cause(message);
}

std::unique_ptr<grpc::Server> start_server(grpc::ServerBuilder& builder, Address& address,
                                           const LinkSecurity& security) {
  const auto credentials = server_credentials(address, security);
  check_can_bind(address);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // Or two nodes could share a port, each taking some of the other's connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  int port = 0;
  builder.AddListeningPort(address.text(), credentials, &port);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) {
    fail("cannot listen on ", address.text(),
         ": the port is in use, or the address is not this machine's");
  }
  address.port = static_cast<uint16_t>(port);
  return server;
}

}  // namespace shoal
