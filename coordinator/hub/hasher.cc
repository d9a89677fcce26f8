#include "coordinator/hub/hasher.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <iomanip>
#include <span>

#include "engine/base/error.h"

namespace shoal::hub {

Hasher::Hasher(const char* algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (EVP_DigestInit(context_.get(), EVP_get_digestbyname(algorithm)) != 1) {
    fail("this system's OpenSSL does not offer ", algorithm);
  }
}

Hasher Hasher::sha256() { return Hasher("SHA256"); }

Hasher Hasher::for_file(const RepositoryFile& file) {
  if (file.hash.size() / 2 == SHA256_DIGEST_LENGTH) return sha256();
  Hasher git("SHA1");
  git.add(concat("blob ", file.size, '\0'));
  return git;
}

void Hasher::add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string Hasher::finish() {
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), digest, &size);
  std::string text;
  for (const int byte : std::span(digest, size)) {
    text += concat(std::hex, std::setfill('0'), std::setw(2), byte);
  }
  return text;
}

}  // namespace shoal::hub
