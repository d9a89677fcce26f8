// The folder that admits a node to a cluster, laid out as a Kubernetes TLS Secret is.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace shoal::tls {

inline constexpr const char* kAuthorityFile = "ca.crt";
inline constexpr const char* kCertificateFile = "tls.crt";
inline constexpr const char* kKeyFile = "tls.key";

// As PEM text.
struct NodeFiles {
  std::string authorities;
  std::string chain;
  std::string key;
  std::string expiry;  // the certificate's, for people
  bool expires_soon = false;
};

// Checks the files as a peer would: the chain leads to one of the authorities, serves both clients
// and servers, and bears the cluster's name. Throws an Error that says what is wrong with which.
NodeFiles read_node_files(const std::filesystem::path& folder, std::string_view cluster_name);

// Whether a certificate's DNS name is the cluster's. A wildcard never is.
bool is_cluster_name(std::string_view dns_name, std::string_view cluster_name);

}  // namespace shoal::tls
