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

}  // namespace

Reception::Reception(const WeightOptions& options, ReceptionState& state, Stream& stream,
                     weights::StopCheck check_stop)
    : options_(options), state_(state), stream_(stream), check_stop_(std::move(check_stop)) {}

Reception::Outcome Reception::run() {
  read_offer();
  if (std::optional<Outcome> local = use_local_copy()) return *local;
  try {
    return use_cache();
  } catch (const DiskFull& error) {
    // The disk has less room than it says, as under a quota. What it has taken is what it can take.
    const uint64_t taken = bytes_on_disk(cached_model_folder(options_.cache_dir, offer_));
    throw NoRoom(error.what(), std::min(taken, std::max<uint64_t>(offer_.needed.bytes(), 1) - 1));
  }
}

const v1::DeliverRequest& Reception::expect(v1::DeliverRequest::KindCase kind) {
  if (!stream_.Read(&request_)) throw HungUp();
  if (request_.kind_case() != kind) fail("a message of the weight transfer came out of turn");
  return request_;
}

void Reception::send(const v1::DeliverResponse& response) {
  if (!stream_.Write(response)) throw HungUp();
}

void Reception::read_offer() {
  message_ = expect(v1::DeliverRequest::kOffer).offer();
  if (message_.parts().empty() || message_.parts_size() > kMaxParts) {
    fail("a model has 1 to ", kMaxParts, " parts, not ", message_.parts_size());
  }
  std::vector<ByteRange> headers;
  for (const v1::WeightOffer::Part& part : message_.parts()) {
    if (part.size() > kMaxPartSize) fail("no model has a part of ", part.size(), " bytes");
    if (!Digest::from_view(part.digest())) fail("a part of the model comes with no digest");
    // A part without tensors may end before its header's padding does.
    headers.push_back(
        {static_cast<uint32_t>(headers.size()), 0, std::min(part.header_size(), part.size())});
    offer_.sizes.push_back(part.size());
    offer_.header_sizes.push_back(part.header_size());
    offer_.identities.push_back(part.identity());
    offer_.digests.push_back(part.digest());
  }
  offer_.headers = ByteRanges(std::move(headers));
  offer_.needed = offer_.headers + weights::from_messages(message_.ranges(), offer_.sizes);
}

std::optional<Reception::Outcome> Reception::use_local_copy() {
  const std::filesystem::path coordinator_path = message_.local_path();
  std::vector<std::filesystem::path> candidates;
  v1::WeightSource source = v1::WEIGHT_SOURCE_MODEL_DIR;
  if (!options_.model_dir.empty()) {
    candidates = list_models(options_.model_dir, coordinator_path.filename());
  } else if (options_.on_loopback) {
    candidates = {coordinator_path};
    source = v1::WEIGHT_SOURCE_COORDINATOR_PATH;
  }
  for (const std::filesystem::path& path : candidates) {
    std::optional<LocalCopy> copy = open_if_offered(path, offer_, options_.cache_dir, check_stop_);
    if (!copy) continue;
    if (message_.ahead_of_time()) return Outcome{nullptr, source};
    state_.pin.release();
    state_.last = std::make_shared<LocalHolding>(std::move(*copy), offer_.fingerprint());
    return Outcome{state_.last, source};
  }
  return std::nullopt;
}

Reception::Outcome Reception::use_cache() {
  const std::filesystem::path folder = cached_model_folder(options_.cache_dir, offer_);
  auto last = std::dynamic_pointer_cast<const CachedHolding>(state_.last);
  if (last && last->folder() != folder) state_.last = last = nullptr;
  CachedModel cached(folder, options_.cache_size, state_.pin, offer_,
                     /*suspect=*/last && last->found_damage(), check_stop_);

  if (!message_.nothing_to_send()) {
    fill(cached, last && message_.ahead_of_time() ? last->in_use() : ByteRanges());
  } else if (!(offer_.needed - cached.present()).empty()) {
    fail("this worker lacks weights that the coordinator cannot send");
  }
  if (message_.ahead_of_time()) return {nullptr, v1::WEIGHT_SOURCE_CACHE};
  state_.last =
      std::make_shared<CachedHolding>(std::move(cached), offer_.needed, offer_.fingerprint());
  return {state_.last, v1::WEIGHT_SOURCE_CACHE};
}

// It gives up, with no error, where only the bytes `in_use` leave too little room.
void Reception::fill(CachedModel& cached, const ByteRanges& in_use) {
  if (!cached.reserve(offer_.needed, in_use)) return;
  try {
    for (int round = 0;; ++round) {
      const ByteRanges missing = offer_.needed - cached.present();
      if (missing.empty()) return;
      if (round == kMaxRounds) {
        fail(missing.bytes(), " bytes of weights failed their checksums ", kMaxRounds,
             " times; suspect the network or the memory of either machine");
      }
      receive(missing, cached);
    }
  } catch (const DiskFull& error) {
    // Something else has taken the room, so it is reckoned anew.
    const std::filesystem::path root = cached.folder().parent_path();
    const uint64_t before = bytes_on_disk(root);
    if (!cached.reserve(offer_.needed, in_use)) return;
    if (bytes_on_disk(root) < before) throw TryAgain(error.what());
    throw;
  }
}

// A damaged chunk stays missing.
void Reception::receive(const ByteRanges& missing, CachedModel& cached) {
  v1::DeliverResponse response;
  *response.mutable_want_ranges()->mutable_ranges() = weights::to_messages(missing);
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

}  // namespace shoal::worker
