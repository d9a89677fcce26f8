#pragma once

#include <openssl/ssl.h>

#include <string>

#include "coordinator/gateway/http/http_server.h"
#include "proto/transport/tls/pem.h"

namespace shoal::gateway {

// OpenSSL's settings for HTTPS. They follow the files, so that a renewal needs no restart. One
// thread at a time may call.
class TlsContext {
 public:
  // Throws an Error that says what is wrong with which file.
  explicit TlsContext(HttpsFiles files);

  // Valid until the next call. If the files have changed for the worse, it warns once and keeps
  // the last that were good.
  SSL_CTX* current();

 private:
  std::string read_files() const;
  void load();

  const HttpsFiles files_;
  std::string last_read_;
  tls::Owned<SSL_CTX, SSL_CTX_free> context_;
};

}  // namespace shoal::gateway
