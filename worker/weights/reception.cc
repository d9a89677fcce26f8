#include "worker/weights/reception.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "proto/wire/weights/range_messages.h"

namespace shoal::worker {
namespace {

using weights::ByteRange;
using weights::ByteRanges;
using weights::Digest;
using Clock = std::chrono::steady_clock;

constexpr int kMaxParts = 512;
constexpr uint64_t kMaxPartSize = uint64_t{1} << 44;
constexpr uint32_t kChunkSize = 1 << 20;
// How often to ask for a chunk that keeps arriving damaged.
constexpr int kMaxRounds = 3;
// The most of a transfer that a crash can lose.
constexpr auto kCommitInterval = std::chrono::seconds(1);

Offer read_offer(const v1::WeightOffer& message) {
  if (message.parts().empty() || message.parts_size() > kMaxParts) {
    fail("a model has 1 to ", kMaxParts, " parts, not ", message.parts_size());
  }
  Offer offer;
  std::vector<ByteRange> headers;
  for (const v1::WeightOffer::Part& part : message.parts()) {
    if (part.size() > kMaxPartSize) fail("no model has a part of ", part.size(), " bytes");
    if (!Digest::from_view(part.digest())) fail("a part of the model comes with no digest");
    // A part without tensors may end before its header's padding does.
    headers.push_back(
        {static_cast<uint32_t>(headers.size()), 0, std::min(part.header_size(), part.size())});
    offer.sizes.push_back(part.size());
    offer.header_sizes.push_back(part.header_size());
    offer.identities.push_back(part.identity());
    offer.digests.push_back(part.digest());
  }
  offer.headers = ByteRanges(std::move(headers));
  offer.needed = offer.headers + weights::from_messages(message.ranges(), offer.sizes);
  return offer;
}

// The disk has less room than it says, as under a quota. What it has taken is what it can take.
uint64_t room_on_full_disk(const std::filesystem::path& folder, const Offer& offer) {
  return std::min(bytes_on_disk(folder), std::max<uint64_t>(offer.needed.bytes(), 1) - 1);
}

}  // namespace

Reception::Reception(const WeightOptions& options, ReceptionState& state, Stream& stream,
                     weights::StopCheck check_stop)
    : options_(options), state_(state), stream_(stream), check_stop_(std::move(check_stop)) {}

Reception::Outcome Reception::run(const v1::WeightOffer& offer) {
  message_ = offer;
  Arrival model = find(message_, state_.model);
  if (!message_.has_draft_model()) {
    if (!message_.ahead_of_time()) state_.draft_model = {};
    complete(model, 0, 0);
    return {.model = hold(model)};
  }
  // Both are pinned before either takes room, so neither evicts the other. The model is the one
  // whose share changes from plan to plan, so it goes first, and gives up old bytes to make room
  // for both.
  Arrival draft = find(message_.draft_model(), state_.draft_model);
  const uint64_t to_come = draft.cached ? draft.cached->bytes_to_come(draft.offer.needed) : 0;
  if (complete(model, to_come, draft.offer.needed.bytes())) {
    complete(draft, 0, model.offer.needed.bytes());
  }
  return {hold(model), hold(draft)};
}

const v1::DeliverRequest& Reception::expect(v1::DeliverRequest::KindCase kind) {
  if (!stream_.Read(&request_)) throw HungUp();
  if (request_.kind_case() != kind) fail("a message of the weight transfer came out of turn");
  return request_;
}

void Reception::send(const v1::DeliverResponse& response) {
  if (!stream_.Write(response)) throw HungUp();
}

Reception::Arrival Reception::find(const v1::WeightOffer& message, KeptModel& kept) {
  Arrival arrival{.message = message, .kept = kept, .offer = read_offer(message)};
  find_local_copy(arrival);
  if (!arrival.local) {
    open_cache(arrival);
  } else if (!message_.ahead_of_time()) {
    kept = {};
  }
  return arrival;
}

void Reception::find_local_copy(Arrival& arrival) {
  // A disk can spoil a file and leave its identity, so the digest under that is no longer believed.
  const auto last = std::dynamic_pointer_cast<const LocalHolding>(arrival.kept.last);
  if (last && last->found_damage()) {
    for (const Digest& each : last->identities()) weights::forget_digest(each, options_.cache_dir);
  }
  const std::filesystem::path coordinator_path = arrival.message.local_path();
  std::vector<std::filesystem::path> candidates;
  v1::WeightSource source = v1::WEIGHT_SOURCE_MODEL_DIR;
  if (!options_.model_dir.empty()) {
    candidates = list_models(options_.model_dir, coordinator_path.filename());
  } else if (options_.on_loopback) {
    candidates = {coordinator_path};
    source = v1::WEIGHT_SOURCE_COORDINATOR_PATH;
  }
  for (const std::filesystem::path& path : candidates) {
    std::optional<LocalCopy> copy =
        open_if_offered(path, arrival.offer, options_.cache_dir, check_stop_);
    if (!copy) continue;
    arrival.local.emplace(std::move(*copy));
    arrival.source = source;
    return;
  }
}

void Reception::open_cache(Arrival& arrival) {
  const std::filesystem::path folder = cached_model_folder(options_.cache_dir, arrival.offer);
  auto last = std::dynamic_pointer_cast<const CachedHolding>(arrival.kept.last);
  if (last && last->folder() != folder) arrival.kept.last = last = nullptr;
  try {
    arrival.cached.emplace(folder, options_.cache_size, arrival.kept.pin, arrival.offer,
                           /*suspect=*/last && last->found_damage(), check_stop_);
  } catch (const DiskFull& error) {
    throw NoRoom(error.what(), room_on_full_disk(folder, arrival.offer));
  }
}

// Returns false if it must wait until the present share has been given up. The coordinator counts
// both models as one share, so a refusal's room has the `other_bytes` too.
bool Reception::complete(Arrival& arrival, uint64_t spare_bytes, uint64_t other_bytes) {
  if (!arrival.cached) return true;
  if (arrival.message.nothing_to_send()) {
    if ((arrival.offer.needed - arrival.cached->present()).empty()) return true;
    fail("this worker lacks weights that the coordinator cannot send");
  }
  try {
    return fill(arrival, spare_bytes);
  } catch (const NoRoom& refusal) {
    throw NoRoom(refusal.what(), refusal.room_bytes + other_bytes);
  } catch (const DiskFull& error) {
    throw NoRoom(error.what(),
                 room_on_full_disk(arrival.cached->folder(), arrival.offer) + other_bytes);
  }
}

bool Reception::fill(Arrival& arrival, uint64_t spare_bytes) {
  CachedModel& cached = *arrival.cached;
  const ByteRanges& needed = arrival.offer.needed;
  const auto last = std::dynamic_pointer_cast<const CachedHolding>(arrival.kept.last);
  const ByteRanges in_use = last && message_.ahead_of_time() ? last->in_use() : ByteRanges();
  if (!cached.reserve(needed, in_use, spare_bytes)) return false;
  try {
    for (int round = 0;; ++round) {
      const ByteRanges missing = needed - cached.present();
      if (missing.empty()) return true;
      if (round == kMaxRounds) {
        fail(missing.bytes(), " bytes of weights failed their checksums ", kMaxRounds,
             " times; suspect the network or the memory of either machine");
      }
      receive(missing, arrival);
    }
  } catch (const DiskFull& error) {
    // Something else has taken the room, so it is reckoned anew.
    const std::filesystem::path root = cached.folder().parent_path();
    const uint64_t before = bytes_on_disk(root);
    if (!cached.reserve(needed, in_use, spare_bytes)) return false;
    if (bytes_on_disk(root) < before) throw TryAgain(error.what());
    throw;
  }
}

// A damaged chunk stays missing.
void Reception::receive(const ByteRanges& missing, Arrival& arrival) {
  CachedModel& cached = *arrival.cached;
  v1::DeliverResponse response;
  *response.mutable_want_ranges()->mutable_ranges() = weights::to_messages(missing);
  response.mutable_want_ranges()->set_of_draft_model(&arrival.kept == &state_.draft_model);
  response.mutable_want_ranges()->set_chunk_size(kChunkSize);
  send(response);
  Clock::time_point committed = Clock::now();
  try {
    for (const ByteRange& range : missing.chunks(kChunkSize)) {
      const v1::WeightChunk& chunk = expect(v1::DeliverRequest::kChunk).chunk();
      if (ByteRange{chunk.part(), chunk.offset(), chunk.data().size()} != range) {
        fail("a chunk of weights came that was not asked for");
      }
      const Digest digest = Digest::of(chunk.data());
      if (digest.view() == chunk.digest()) cached.write({range, digest}, chunk.data());
      if (Clock::now() - committed > kCommitInterval) {
        cached.commit();
        committed = Clock::now();
      }
    }
  } catch (const HungUp&) {
    cached.commit();
    throw;
  }
  cached.commit();
}

Reception::Received Reception::hold(Arrival& arrival) {
  if (message_.ahead_of_time()) return {nullptr, arrival.source};
  const Offer& offer = arrival.offer;
  std::shared_ptr<const HeldWeights>& held = arrival.kept.last;
  if (arrival.local) {
    held = std::make_shared<LocalHolding>(std::move(*arrival.local), offer.fingerprint());
  } else {
    held = std::make_shared<CachedHolding>(std::move(*arrival.cached), offer.needed,
                                           offer.fingerprint());
  }
  return {held, arrival.source};
}

}  // namespace shoal::worker
