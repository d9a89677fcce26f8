#include "coordinator/cluster/weight_sender.h"

#include <grpcpp/channel.h>

#include <chrono>
#include <mutex>
#include <utility>
#include <vector>

#include "proto/weights/digest.h"
#include "proto/weights/range_messages.h"
#include "shoal/v1/weights.grpc.pb.h"

namespace shoal::cluster {
namespace {

using weights::ByteRange;
using Stream = grpc::ClientReaderWriter<v1::DeliverRequest, v1::DeliverResponse>;

constexpr uint32_t kMinChunkSize = 64 << 10;
constexpr uint32_t kMaxChunkSize = 16 << 20;

WeightSource from_message(v1::WeightSource source) {
  switch (source) {
    case v1::WEIGHT_SOURCE_COORDINATOR_PATH:
      return WeightSource::kCoordinatorPath;
    case v1::WEIGHT_SOURCE_MODEL_DIR:
      return WeightSource::kModelDir;
    default:
      return WeightSource::kCache;
  }
}

[[noreturn]] void fail_with_status(const grpc::Status& status) {
  switch (status.error_code()) {
    case grpc::StatusCode::OK:
    case grpc::StatusCode::CANCELLED:
    case grpc::StatusCode::INTERNAL:
    case grpc::StatusCode::UNAVAILABLE:
    case grpc::StatusCode::UNKNOWN:
      throw DeliveryInterrupted("the transfer of weights broke off: " + status.error_message());
    case grpc::StatusCode::UNIMPLEMENTED:
      fail("what answers there is not a Shoal worker");
    default:
      fail(status.error_message());
  }
}

}  // namespace

const char* source_text(WeightSource source) {
  if (source == WeightSource::kCoordinatorPath) return "the coordinator's file";
  return source == WeightSource::kModelDir ? "its --model-dir" : "its cache";
}

// Reads with descriptors of its own: through the mapping, sent pages would stay resident.
class WeightSender::Model {
 public:
  Model(const gguf::File& file, std::filesystem::path cache_dir)
      : cache_dir_(std::move(cache_dir)) {
    for (const gguf::File::Part& part : file.parts()) {
      DiskFile opened(std::filesystem::absolute(part.mapping.path()), DiskFile::Mode::kRead);
      const timespec modified = opened.status().st_mtim;
      parts_.push_back({std::move(opened), part.data_offset, modified});
      sizes_.push_back(part.mapping.bytes().size());
    }
  }

  v1::DeliverRequest offer(std::span<const TensorSlice> slices) const {
    v1::DeliverRequest request;
    v1::WeightOffer& offer = *request.mutable_offer();
    for (size_t index = 0; index < parts_.size(); ++index) {
      require_unchanged(index);
      v1::WeightOffer::Part& part = *offer.add_parts();
      part.set_size(sizes_[index]);
      part.set_header_size(parts_[index].header_size);
      part.set_identity(std::string(weights::identity_of(parts_[index].file).view()));
    }
    offer.set_local_path(parts_.front().file.path().string());
    *offer.mutable_ranges() = weights::to_messages(weights::ByteRanges::of(slices));
    return request;
  }

  // One thread computes it while the others wait.
  v1::DeliverRequest fingerprint(const std::stop_token& stop) {
    const auto check_stop = [&] {
      if (stop.stop_requested()) throw DeliveryInterrupted("the transfer of weights was stopped");
    };
    std::unique_lock lock(fingerprint_mutex_, std::defer_lock);
    while (!lock.try_lock_for(std::chrono::milliseconds(100))) check_stop();
    for (size_t index = digests_.size(); index < parts_.size(); ++index) {
      const weights::Digest digest =
          weights::content_digest(parts_[index].file, cache_dir_, check_stop);
      require_unchanged(index);
      digests_.push_back(digest);
    }
    v1::DeliverRequest request;
    for (const weights::Digest& digest : digests_) {
      request.mutable_fingerprint()->add_part_digests(std::string(digest.view()));
    }
    return request;
  }

  // Returns how many bytes went out, which is fewer than were wanted if the stream broke.
  uint64_t send(const v1::DeliverResponse::WantRanges& wanted, Stream& stream,
                const Progress& progress) const {
    if (wanted.chunk_size() < kMinChunkSize || wanted.chunk_size() > kMaxChunkSize) {
      fail("the worker asked for weights in chunks of ", wanted.chunk_size(), " bytes");
    }
    const weights::ByteRanges ranges = weights::from_messages(wanted.ranges(), sizes_);
    const uint64_t total = ranges.bytes();
    uint64_t sent = 0;
    v1::DeliverRequest request;
    if (progress) progress(sent, total);
    for (const ByteRange& range : ranges.chunks(wanted.chunk_size())) {
      read(range, *request.mutable_chunk());
      if (!stream.Write(request)) break;
      sent += range.size;
      if (progress) progress(sent, total);
    }
    return sent;
  }

 private:
  struct Part {
    DiskFile file;
    uint64_t header_size;
    timespec modified;
  };

  void read(const ByteRange& range, v1::WeightChunk& chunk) const {
    chunk.set_part(range.part);
    chunk.set_offset(range.offset);
    chunk.mutable_data()->resize(range.size);
    parts_[range.part].file.read(range.offset, *chunk.mutable_data());
    require_unchanged(range.part);
    chunk.set_digest(std::string(weights::Digest::of(chunk.data()).view()));
  }

  // New bytes under the old fingerprint would poison the workers' caches for good.
  void require_unchanged(size_t index) const {
    const Part& part = parts_[index];
    const struct stat now = part.file.status();
    if (std::cmp_not_equal(now.st_size, sizes_[index]) ||
        now.st_mtim.tv_sec != part.modified.tv_sec ||
        now.st_mtim.tv_nsec != part.modified.tv_nsec) {
      fail(part.file.path().string(), " has changed since it was opened; start the server again");
    }
  }

  std::filesystem::path cache_dir_;
  std::vector<Part> parts_;
  std::vector<uint64_t> sizes_;
  std::timed_mutex fingerprint_mutex_;
  std::vector<weights::Digest> digests_;
};

WeightSender::WeightSender(const gguf::File& file, const std::filesystem::path& cache_dir)
    : model_(std::make_unique<Model>(file, weights::cache_dir_or_default(cache_dir))) {}

WeightSender::~WeightSender() = default;

Delivery WeightSender::deliver(const std::shared_ptr<grpc::Channel>& channel,
                               std::span<const TensorSlice> slices, const Progress& progress,
                               const std::stop_token& stop) const {
  // If anything throws, the context's destructor cancels the call.
  grpc::ClientContext context;
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  const auto stub = v1::Weights::NewStub(channel);
  const std::unique_ptr<Stream> stream = stub->Deliver(&context);

  // A write that fails shows as the end of the responses.
  stream->Write(model_->offer(slices));
  Delivery delivery;
  for (v1::DeliverResponse response; stream->Read(&response);) {
    if (response.has_want_fingerprint()) {
      stream->Write(model_->fingerprint(stop));
    } else if (response.has_want_ranges()) {
      delivery.bytes_sent += model_->send(response.want_ranges(), *stream, progress);
    } else if (response.has_ready()) {
      delivery.ticket = response.ready().ticket();
      delivery.source = from_message(response.ready().source());
    } else {
      fail("the worker asked for something that this version of Shoal does not know");
    }
  }
  const grpc::Status status = stream->Finish();
  if (!status.ok() || delivery.ticket.empty()) fail_with_status(status);
  return delivery;
}

}  // namespace shoal::cluster
