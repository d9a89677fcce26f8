#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "proto/weights/byte_ranges.h"

namespace shoal::worker {

// A coordinator's offer of a model, checked to be consistent. The lists have an item a part.
struct Offer {
  std::vector<uint64_t> sizes;
  std::vector<uint64_t> header_sizes;
  std::vector<std::string> identities;
  std::vector<std::string> first_identities;
  weights::ByteRanges headers;
  // The headers and the share's tensors.
  weights::ByteRanges needed;
  // The digests of the parts' contents. The first call may cost the coordinator a read of them.
  std::function<const std::vector<std::string>&()> digests;
  // What that has returned; empty until then.
  std::vector<std::string> known_digests;
};

}  // namespace shoal::worker
