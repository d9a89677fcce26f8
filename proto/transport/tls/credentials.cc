#include "proto/transport/tls/credentials.h"

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_credentials_options.h>

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "proto/transport/tls/node_files.h"

namespace shoal::tls {
namespace {

// gRPC's older credentials can neither reload their files nor check a client's name.
namespace api = grpc::experimental;

constexpr unsigned kReloadSeconds = 2;

// Runs once gRPC has verified the chain. A CA may serve more than this cluster.
class NameCheck final : public api::ExternalCertificateVerifier {
 public:
  explicit NameCheck(std::string cluster_name) : cluster_name_(std::move(cluster_name)) {}

  bool Verify(api::TlsCustomVerificationCheckRequest* peer,
              std::function<void(grpc::Status)> /*later*/, grpc::Status* verdict) override {
    const bool is_member = std::ranges::any_of(peer->dns_names(), [this](grpc::string_ref name) {
      return is_cluster_name({name.data(), name.size()}, cluster_name_);
    });
    if (!is_member) *verdict = {grpc::UNAUTHENTICATED, kWrongName};
    return true;  // decided here and now
  }

  void Cancel(api::TlsCustomVerificationCheckRequest* /*peer*/) override {}

 private:
  const std::string cluster_name_;
};

using Provider = std::shared_ptr<api::CertificateProviderInterface>;

// Both sets of options take their authorities and their identity from one provider. gRPC 1.80
// deprecates the calls that say so, and older releases lack the ones that replace them.
#if SHOAL_GRPC_RELEASE >= 1080

api::TlsChannelCredentialsOptions dialling_options(const NodeFiles& files) {
  const auto provider = std::make_shared<api::InMemoryCertificateProvider>();
  absl::Status status = provider->UpdateRoot(files.authorities);
  status.Update(provider->UpdateIdentityKeyCertPair(
      std::vector<api::IdentityKeyOrSignerCertPair>{{files.key, files.chain}}));
  if (!status.ok()) fail("gRPC refuses this node's certificates: ", status.message());
  api::TlsChannelCredentialsOptions options;
  options.set_root_certificate_provider(provider);
  options.set_identity_certificate_provider(provider);
  return options;
}

api::TlsServerCredentialsOptions listening_options(const Provider& provider) {
  auto options = api::TlsServerCredentialsOptions::Create(provider).value();
  options.set_root_certificate_provider(provider);
  return options;
}

#else

api::TlsChannelCredentialsOptions dialling_options(const NodeFiles& files) {
  api::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(std::make_shared<api::StaticDataCertificateProvider>(
      files.authorities, std::vector<api::IdentityKeyCertPair>{{files.key, files.chain}}));
  options.watch_root_certs();
  options.watch_identity_key_cert_pairs();
  return options;
}

api::TlsServerCredentialsOptions listening_options(const Provider& provider) {
  api::TlsServerCredentialsOptions options(provider);
  options.watch_root_certs();
  options.watch_identity_key_cert_pairs();
  return options;
}

#endif

void require_name(api::TlsCredentialsOptions& options, const std::string& cluster_name) {
  options.set_certificate_verifier(
      api::ExternalCertificateVerifier::Create<NameCheck>(cluster_name));
}

}  // namespace

std::shared_ptr<grpc::ChannelCredentials> dialling_credentials(const std::filesystem::path& folder,
                                                               const std::string& cluster_name) {
  auto options = dialling_options(read_node_files(folder, cluster_name));
  options.set_check_call_host(false);
  require_name(options, cluster_name);
  return api::TlsCredentials(options);
}

std::shared_ptr<grpc::ServerCredentials> listening_credentials(const std::filesystem::path& folder,
                                                               const std::string& cluster_name) {
  read_node_files(folder, cluster_name);  // gRPC would start with bad ones, and admit nobody
  auto options = listening_options(std::make_shared<api::FileWatcherCertificateProvider>(
      folder / kKeyFile, folder / kCertificateFile, folder / kAuthorityFile, kReloadSeconds));
  options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  require_name(options, cluster_name);
  return api::TlsServerCredentials(options);
}

}  // namespace shoal::tls
