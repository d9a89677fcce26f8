#include "proto/transport/tls/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <ctime>
#include <iomanip>

#include "engine/base/error.h"

namespace shoal::tls {
namespace {

namespace fs = std::filesystem;
using Stream = Owned<BIO, BIO_free>;

Stream open_file(const fs::path& path) {
  ERR_clear_error();
  Stream file(BIO_new_file(path.c_str(), "re"));
  if (!file) fail("cannot open ", path.string(), ": ", take_failure());
  return file;
}

template <typename Write>
std::string written_by(Write write) {
  const Stream memory(BIO_new(BIO_s_mem()));
  if (write(memory.get()) != 1) fail("cannot write PEM: ", take_failure());
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<size_t>(size)};
}

// In place of OpenSSL's question on the terminal.
int note_passphrase_wanted(char* /*buffer*/, int /*size*/, int /*writing*/, void* wanted) {
  *static_cast<bool*>(wanted) = true;
  return -1;
}

}  // namespace

std::vector<Certificate> read_certificates(const fs::path& path) {
  const Stream file = open_file(path);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(file.get(), nullptr, nullptr, nullptr)) {
    certificates.emplace_back(next);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    fail(path.string(), " holds a damaged certificate: ", take_failure());
  }
  ERR_clear_error();
  if (certificates.empty()) fail(path.string(), " holds no certificate in PEM form");
  return certificates;
}

PrivateKey read_private_key(const fs::path& path) {
  bool locked = false;
  PrivateKey key(
      PEM_read_bio_PrivateKey(open_file(path).get(), nullptr, note_passphrase_wanted, &locked));
  ERR_clear_error();
  if (locked) fail(path.string(), " needs a passphrase; `openssl pkey` can write it without one");
  if (!key) fail(path.string(), " holds no private key in PEM form");
  return key;
}

Identity::Identity(const fs::path& certificate_file, const fs::path& key_file)
    : chain(read_certificates(certificate_file)), key(read_private_key(key_file)) {
  if (X509_check_private_key(certificate(), key.get()) != 1) {
    ERR_clear_error();
    fail(key_file.string(), " is not the key of the first certificate in ",
         certificate_file.string());
  }
  if (const ASN1_TIME* end = X509_get0_notAfter(certificate()); X509_cmp_current_time(end) < 0) {
    fail(certificate_file.string(), " expired on ", date_text(end));
  }
  if (const ASN1_TIME* from = X509_get0_notBefore(certificate()); X509_cmp_current_time(from) > 0) {
    fail(certificate_file.string(), " is not valid until ", date_text(from),
         "; check this machine's clock");
  }
}

std::string to_pem(const std::vector<Certificate>& certificates) {
  std::string text;
  for (const Certificate& certificate : certificates) text += to_pem(certificate);
  return text;
}

std::string to_pem(const Certificate& certificate) {
  return written_by([&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); });
}

std::string to_pem(const PrivateKey& key) {
  return written_by([&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

std::vector<std::string> dns_names(const X509* certificate) {
  const Owned<GENERAL_NAMES, GENERAL_NAMES_free> all(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)));
  std::vector<std::string> names;
  for (int index = 0; index < sk_GENERAL_NAME_num(all.get()); ++index) {
    const GENERAL_NAME* name = sk_GENERAL_NAME_value(all.get(), index);
    if (name->type != GEN_DNS) continue;
    const unsigned char* letters = ASN1_STRING_get0_data(name->d.dNSName);
    names.emplace_back(letters, letters + ASN1_STRING_length(name->d.dNSName));
  }
  return names;
}

std::string date_text(const ASN1_TIME* time) {
  std::tm fields{};
  ASN1_TIME_to_tm(time, &fields);
  return concat(std::put_time(&fields, "%F %R UTC"));
}

std::string take_failure() {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::generic_category().message(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "OpenSSL gave no reason";
}

}  // namespace shoal::tls
