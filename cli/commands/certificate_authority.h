// Making the keys and certificates of a cluster. All of it throws an Error if OpenSSL fails.
#pragma once

#include <cstdint>
#include <string>

#include "proto/transport/tls/pem.h"

namespace shoal::cli {

// ECDSA, on the curve P-256.
tls::PrivateKey make_key();

// A root CA's own certificate. It lasts ten years, or `least_days` if that is longer.
tls::Certificate make_authority(const tls::PrivateKey& key, const std::string& cluster_name,
                                uint32_t least_days);

// For a node that is both client and server. It ends no later than the authority's own.
tls::Certificate issue_certificate(const tls::Identity& authority, const tls::PrivateKey& node_key,
                                   const std::string& cluster_name, uint32_t days);

}  // namespace shoal::cli
