#include "worker/weights/model_numbers.h"

#include "proto/weights/digest.h"

namespace shoal::worker {
namespace {

using weights::Digest;

// Those that a coordinator on this machine has left in the cache; none unless all are there.
std::vector<std::string> remembered_digests(const std::vector<std::string>& identities,
                                            const std::filesystem::path& cache_dir) {
  std::vector<std::string> digests;
  for (const std::string& text : identities) {
    const std::optional<Digest> identity = Digest::from_view(text);
    const auto digest = identity ? weights::remembered_digest(*identity, cache_dir) : std::nullopt;
    if (!digest) return {};
    digests.emplace_back(digest->view());
  }
  return digests;
}

}  // namespace

uint64_t ModelNumbers::number_of(const Offer& offer, const std::filesystem::path& cache_dir) {
  if (!is_the_last(offer, cache_dir)) {
    ++number_;
    digests_.clear();
  }
  sizes_ = offer.sizes;
  first_identities_ = offer.first_identities;
  if (!offer.known_digests.empty()) digests_ = offer.known_digests;
  return number_;
}

bool ModelNumbers::is_the_last(const Offer& offer, const std::filesystem::path& cache_dir) {
  if (offer.sizes != sizes_) return false;
  if (!digests_.empty() && !offer.known_digests.empty()) return offer.known_digests == digests_;
  if (offer.first_identities == first_identities_) return true;
  if (digests_.empty()) digests_ = remembered_digests(first_identities_, cache_dir);
  return !digests_.empty() && offer.digests() == digests_;
}

}  // namespace shoal::worker
