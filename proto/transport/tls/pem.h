// Certificates and private keys as OpenSSL holds them, and the PEM files that they come in.
#pragma once

#include <openssl/evp.h>
#include <openssl/x509.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace shoal::tls {

template <auto kFree>
struct Free {
  void operator()(auto* object) const { kFree(object); }
};
template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Free<kFree>>;

using Certificate = Owned<X509, X509_free>;
using PrivateKey = Owned<EVP_PKEY, EVP_PKEY_free>;

// Each reader throws an Error that names the file, and never quotes it.

// At least one, in the file's order.
std::vector<Certificate> read_certificates(const std::filesystem::path& path);
// PKCS#1, SEC 1 or PKCS#8, without a passphrase.
PrivateKey read_private_key(const std::filesystem::path& path);

// What one end of a connection shows of itself.
struct Identity {
  // Also throws if the key is not the certificate's, or if today is not within its dates.
  Identity(const std::filesystem::path& certificate_file, const std::filesystem::path& key_file);

  X509* certificate() const { return chain.front().get(); }

  std::vector<Certificate> chain;  // its own certificate, then any intermediates
  PrivateKey key;
};

std::string to_pem(const std::vector<Certificate>& certificates);
std::string to_pem(const Certificate& certificate);
std::string to_pem(const PrivateKey& key);

// Its DNS subject alternative names.
std::vector<std::string> dns_names(const X509* certificate);

// Such as "2030-01-31 12:00 UTC".
std::string date_text(const ASN1_TIME* time);

// The reason for OpenSSL's latest failure on this thread, which it then forgets.
std::string take_failure();

}  // namespace shoal::tls
