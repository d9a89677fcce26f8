#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "worker/weights/offer.h"

namespace shoal::worker {

// Numbers the models that are delivered, so that weights on the device serve again only for the
// very same bytes. One thread at a time may call.
class ModelNumbers {
 public:
  // The last offer's number if this one's bytes are known to be the same, and otherwise a new one.
  // It asks for the offer's digests only if nothing else can tell.
  uint64_t number_of(const Offer& offer, const std::filesystem::path& cache_dir);

 private:
  bool is_the_last(const Offer& offer, const std::filesystem::path& cache_dir);

  uint64_t number_ = 0;
  std::vector<uint64_t> sizes_;
  std::vector<std::string> first_identities_;
  std::vector<std::string> digests_;  // empty if unknown
};

}  // namespace shoal::worker
