#include "proto/transport/tls/node_files.h"

#include <openssl/x509v3.h>

#include <algorithm>
#include <ctime>

#include "engine/base/error.h"
#include "engine/base/lower_case.h"
#include "proto/transport/tls/pem.h"

namespace shoal::tls {
namespace {

namespace fs = std::filesystem;

// cert-manager renews its 90-day certificates well before this.
constexpr std::time_t kSoonSeconds = std::time_t{14} * 24 * 3600;

void free_stack(STACK_OF(X509) * stack) { sk_X509_free(stack); }

// An X509_V_ code.
int verify(const Identity& node, const std::vector<Certificate>& authorities, int purpose) {
  const Owned<X509_STORE, X509_STORE_free> trusted(X509_STORE_new());
  for (const Certificate& authority : authorities) {
    X509_STORE_add_cert(trusted.get(), authority.get());
  }
  const Owned<STACK_OF(X509), free_stack> shown(sk_X509_new_null());
  for (const Certificate& link : node.chain) sk_X509_push(shown.get(), link.get());
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  X509_STORE_CTX_init(check.get(), trusted.get(), node.certificate(), shown.get());
  X509_STORE_CTX_set_purpose(check.get(), purpose);
  X509_verify_cert(check.get());
  return X509_STORE_CTX_get_error(check.get());
}

void check_chain(const Identity& node, const std::vector<Certificate>& authorities,
                 const fs::path& folder) {
  const std::string file = folder / kCertificateFile;
  for (const int purpose : {X509_PURPOSE_SSL_SERVER, X509_PURPOSE_SSL_CLIENT}) {
    const int verdict = verify(node, authorities, purpose);
    if (verdict == X509_V_ERR_INVALID_PURPOSE) {
      fail(file, " must allow both \"server auth\" and \"client auth\", as a node does both");
    }
    if (verdict != X509_V_OK) {
      fail(file, " does not lead to a valid root CA in ", (folder / kAuthorityFile).string(), ": ",
           X509_verify_cert_error_string(verdict));
    }
  }
}

void check_name(const Identity& node, std::string_view cluster_name, const fs::path& folder) {
  const std::vector<std::string> names = dns_names(node.certificate());
  const auto matches = [&](const std::string& name) { return is_cluster_name(name, cluster_name); };
  if (std::ranges::any_of(names, matches)) return;
  fail((folder / kCertificateFile).string(), " lacks the cluster's DNS name '", cluster_name, "'",
       names.empty() ? "" : concat("; it has '", names.front(), "', which --tls-name can choose"));
}

}  // namespace

NodeFiles read_node_files(const fs::path& folder, std::string_view cluster_name) {
  const std::vector<Certificate> authorities = read_certificates(folder / kAuthorityFile);
  const Identity node(folder / kCertificateFile, folder / kKeyFile);
  check_chain(node, authorities, folder);
  check_name(node, cluster_name, folder);
  const ASN1_TIME* end = X509_get0_notAfter(node.certificate());
  return {.authorities = to_pem(authorities),
          .chain = to_pem(node.chain),
          .key = to_pem(node.key),
          .expiry = date_text(end),
          .expires_soon = ASN1_TIME_cmp_time_t(end, std::time(nullptr) + kSoonSeconds) < 0};
}

bool is_cluster_name(std::string_view dns_name, std::string_view cluster_name) {
  return lower_case(dns_name) == lower_case(cluster_name);
}

}  // namespace shoal::tls
