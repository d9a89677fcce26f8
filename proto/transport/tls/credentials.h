// gRPC's credentials for mutual TLS. Each end accepts only a certificate that leads to its own
// authorities and bears the cluster's name. Addresses play no part.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace shoal::tls {

// In the status of a call to a peer whose certificate has another name.
inline constexpr const char* kWrongName = "not the cluster's name";

// Both throw as `read_node_files` does.

// From the files as they are now.
std::shared_ptr<grpc::ChannelCredentials> dialling_credentials(const std::filesystem::path& folder,
                                                               const std::string& cluster_name);
// These follow the files, so that a renewal needs no restart.
std::shared_ptr<grpc::ServerCredentials> listening_credentials(const std::filesystem::path& folder,
                                                               const std::string& cluster_name);

}  // namespace shoal::tls
