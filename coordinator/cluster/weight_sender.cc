#include "coordinator/cluster/weight_sender.h"

#include <grpcpp/channel.h>

#include <exception>
#include <vector>

#include "coordinator/cluster/opened_model.h"
#include "proto/wire/weights/cache_dir.h"
#include "proto/wire/weights/range_messages.h"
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

// One call of Deliver.
class Offering {
 public:
  Offering(OpenedModel& model, OpenedModel* draft_model, const WeightSender::Progress& progress,
           const std::stop_token& stop)
      : model_(model), draft_model_(draft_model), progress_(progress), stop_(stop) {}

  Delivery run(const std::shared_ptr<grpc::Channel>& channel, std::span<const TensorSlice> slices,
               std::span<const TensorSlice> draft_slices, uint32_t berth, bool ahead_of_time) {
    v1::DeliverRequest opening;
    *opening.mutable_offer() = offer(model_, slices);
    if (!draft_slices.empty()) {
      *opening.mutable_offer()->mutable_draft_model() = offer(draft_model(), draft_slices);
    }
    opening.mutable_offer()->set_ahead_of_time(ahead_of_time);
    opening.mutable_offer()->set_berth(berth);

    // If anything throws, the context's destructor cancels the call.
    grpc::ClientContext context;
    const std::stop_callback cancel(stop_, [&] { context.TryCancel(); });
    const auto stub = v1::Weights::NewStub(channel);
    const std::unique_ptr<Stream> stream = stub->Deliver(&context);

    // A write that fails shows as the end of the responses.
    stream->Write(opening);
    Delivery delivery;
    bool ready = false;
    for (v1::DeliverResponse response; stream->Read(&response);) {
      if (response.has_want_ranges()) {
        delivery.bytes_sent += send(response.want_ranges(), *stream);
      } else if (response.has_no_room()) {
        throw NoRoomForShare(response.no_room().cause(), response.no_room().room_bytes());
      } else if (response.has_ready()) {
        ready = true;
        delivery.ticket = response.ready().ticket();
        delivery.source = from_message(response.ready().source());
        delivery.draft_model_source = from_message(response.ready().draft_model_source());
      } else {
        fail("the worker asked for something that this version of Shoal does not know");
      }
    }
    const grpc::Status status = stream->Finish();
    if (change_ && status.error_code() == grpc::StatusCode::FAILED_PRECONDITION) {
      std::rethrow_exception(change_);
    }
    if (!status.ok() || !ready) fail_with_status(status);
    return delivery;
  }

 private:
  OpenedModel& draft_model() const {
    if (draft_model_ == nullptr) fail("a draft model is asked for, and there is none");
    return *draft_model_;
  }

  // A model whose file has changed is offered all the same, since the worker may have its bytes.
  v1::WeightOffer offer(OpenedModel& model, std::span<const TensorSlice> slices) {
    v1::WeightOffer offer;
    for (uint32_t index = 0; index < model.parts().size(); ++index) {
      const OpenedModel::Part& opened = model.parts()[index];
      v1::WeightOffer::Part& part = *offer.add_parts();
      part.set_size(opened.size);
      part.set_header_size(opened.header_size);
      part.set_digest(std::string(model.digest(index, stop_).view()));
      try {
        part.set_identity(std::string(model.confirm(index, stop_).view()));
      } catch (const ModelChanged&) {
        change_ = std::current_exception();
        offer.set_nothing_to_send(true);
      }
    }
    offer.set_local_path(model.path().string());
    *offer.mutable_ranges() = weights::to_messages(weights::ByteRanges::of(slices));
    return offer;
  }

  // Returns how many bytes went out, which is fewer than were wanted if the stream broke.
  uint64_t send(const v1::DeliverResponse::WantRanges& wanted, Stream& stream) {
    if (wanted.chunk_size() < kMinChunkSize || wanted.chunk_size() > kMaxChunkSize) {
      fail("the worker asked for weights in chunks of ", wanted.chunk_size(), " bytes");
    }
    OpenedModel& model = wanted.of_draft_model() ? draft_model() : model_;
    std::vector<uint64_t> sizes;
    for (const OpenedModel::Part& part : model.parts()) sizes.push_back(part.size);
    const weights::ByteRanges ranges = weights::from_messages(wanted.ranges(), sizes);
    const uint64_t total = ranges.bytes();
    uint64_t sent = 0;
    v1::DeliverRequest request;
    if (progress_) progress_(sent, total);
    for (const ByteRange& range : ranges.chunks(wanted.chunk_size())) {
      read(model, range, *request.mutable_chunk());
      if (!stream.Write(request)) break;
      sent += range.size;
      if (progress_) progress_(sent, total);
    }
    return sent;
  }

  void read(OpenedModel& model, const ByteRange& range, v1::WeightChunk& chunk) {
    chunk.set_part(range.part);
    chunk.set_offset(range.offset);
    chunk.mutable_data()->resize(range.size);
    model.read(range.part, range.offset, *chunk.mutable_data(), stop_);
    chunk.set_digest(std::string(weights::Digest::of(chunk.data()).view()));
  }

  OpenedModel& model_;
  OpenedModel* draft_model_;
  const WeightSender::Progress& progress_;
  const std::stop_token& stop_;
  std::exception_ptr change_;  // why there is nothing to send
};

}  // namespace

const char* source_text(WeightSource source) {
  if (source == WeightSource::kCoordinatorPath) return "the coordinator's file";
  return source == WeightSource::kModelDir ? "its --model-dir" : "its cache";
}

WeightSender::WeightSender(const gguf::File& file, const std::filesystem::path& cache_dir,
                           const gguf::File* draft_file) {
  const std::filesystem::path folder = weights::cache_dir_or_default(cache_dir);
  model_ = std::make_unique<OpenedModel>(file, folder);
  if (draft_file != nullptr) draft_model_ = std::make_unique<OpenedModel>(*draft_file, folder);
}

WeightSender::~WeightSender() = default;

Delivery WeightSender::deliver(const std::shared_ptr<grpc::Channel>& channel,
                               std::span<const TensorSlice> slices, const Progress& progress,
                               const std::stop_token& stop,
                               std::span<const TensorSlice> draft_slices, uint32_t berth) const {
  return Offering(*model_, draft_model_.get(), progress, stop)
      .run(channel, slices, draft_slices, berth, /*ahead_of_time=*/false);
}

void WeightSender::stage(const std::shared_ptr<grpc::Channel>& channel,
                         std::span<const TensorSlice> slices, const Progress& progress,
                         const std::stop_token& stop, std::span<const TensorSlice> draft_slices,
                         uint32_t berth) const {
  Offering(*model_, draft_model_.get(), progress, stop)
      .run(channel, slices, draft_slices, berth, /*ahead_of_time=*/true);
}

}  // namespace shoal::cluster
