#pragma once

#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "proto/wire/weights/byte_ranges.h"

namespace shoal::worker {

// A coordinator's offer of a model, checked to be consistent. The lists have an item a part.
struct Offer {
  std::vector<uint64_t> sizes;
  std::vector<uint64_t> header_sizes;
  std::vector<std::string> identities;
  std::vector<std::string> digests;  // of their contents
  weights::ByteRanges headers;
  // The headers and the share's tensors.
  weights::ByteRanges needed;

  // The same for two offers only if they are of the same bytes.
  std::string fingerprint() const {
    return std::accumulate(digests.begin(), digests.end(), std::string());
  }
};

}  // namespace shoal::worker
