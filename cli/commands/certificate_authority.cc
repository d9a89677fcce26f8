#include "cli/commands/certificate_authority.h"

#include <openssl/bn.h>
#include <openssl/ec.h>
#include <openssl/x509v3.h>

#include <algorithm>

#include "engine/base/error.h"

namespace shoal::cli {
namespace {

constexpr uint32_t kAuthorityDays = 3653;
constexpr int kSerialBits = 127;
constexpr size_t kMaxCommonName = 64;

void require(bool succeeded) {
  if (!succeeded) fail("cannot make a certificate: ", tls::take_failure());
}

// A certificate that is yet to be signed.
class Draft {
 public:
  // With no `issuer`, it issues itself.
  Draft(const tls::PrivateKey& key, const std::string& common_name, uint32_t days, X509* issuer)
      : issuer_(issuer != nullptr ? issuer : draft_.get()) {
    X509* draft = draft_.get();
    const tls::Owned<BIGNUM, BN_free> serial(BN_new());
    const std::string subject = common_name.substr(0, kMaxCommonName);
    require(X509_set_version(draft, X509_VERSION_3) &&
            BN_rand(serial.get(), kSerialBits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
            BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(draft)) &&
            X509_NAME_add_entry_by_NID(X509_get_subject_name(draft), NID_commonName, MBSTRING_UTF8,
                                       reinterpret_cast<const unsigned char*>(subject.c_str()), -1,
                                       -1, 0) &&
            X509_set_issuer_name(draft, X509_get_subject_name(issuer_)) &&
            X509_set_pubkey(draft, key.get()));
    // From yesterday, for machines whose clocks are behind.
    require(X509_time_adj_ex(X509_getm_notBefore(draft), -1, 0, nullptr) &&
            X509_time_adj_ex(X509_getm_notAfter(draft), static_cast<int>(days), 0, nullptr));
    if (ASN1_TIME_compare(X509_get0_notAfter(draft), X509_get0_notAfter(issuer_)) > 0) {
      require(X509_set1_notAfter(draft, X509_get0_notAfter(issuer_)));
    }
    extend(NID_subject_key_identifier, "hash");
    extend(NID_authority_key_identifier, "keyid");
  }

  // `value` is spelt as in x509v3_config(5).
  void extend(int kind, const std::string& value) {
    X509V3_CTX context{};
    X509V3_set_ctx(&context, issuer_, draft_.get(), nullptr, nullptr, 0);
    const tls::Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()));
    require(extension && X509_add_ext(draft_.get(), extension.get(), -1));
  }

  tls::Certificate sign(const tls::PrivateKey& issuer_key) {
    require(X509_sign(draft_.get(), issuer_key.get(), EVP_sha256()) > 0);
    return std::move(draft_);
  }

 private:
  tls::Certificate draft_{X509_new()};
  X509* issuer_;
};

}  // namespace

tls::PrivateKey make_key() {
  tls::PrivateKey key(EVP_EC_gen("P-256"));
  require(key != nullptr);
  return key;
}

tls::Certificate make_authority(const tls::PrivateKey& key, const std::string& cluster_name,
                                uint32_t least_days) {
  Draft draft(key, "CA of " + cluster_name, std::max(kAuthorityDays, least_days), nullptr);
  draft.extend(NID_basic_constraints, "critical,CA:TRUE,pathlen:0");
  draft.extend(NID_key_usage, "critical,keyCertSign,cRLSign");
  return draft.sign(key);
}

tls::Certificate issue_certificate(const tls::Identity& authority, const tls::PrivateKey& node_key,
                                   const std::string& cluster_name, uint32_t days) {
  Draft draft(node_key, cluster_name, days, authority.certificate());
  draft.extend(NID_basic_constraints, "critical,CA:FALSE");
  draft.extend(NID_key_usage, "critical,digitalSignature");
  draft.extend(NID_ext_key_usage, "serverAuth,clientAuth");
  draft.extend(NID_subject_alt_name, "DNS:" + cluster_name);
  return draft.sign(authority.key);
}

}  // namespace shoal::cli
