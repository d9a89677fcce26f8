#pragma once

#include <exception>
#include <memory>
#include <optional>

#include "shoal/v1/weights.grpc.pb.h"
#include "worker/weights/holding.h"

namespace shoal::worker {

// The coordinator hung up. Not an Error, so that nothing takes it for a fault of a file.
struct HungUp : std::exception {};

// The transfer cannot go on, but the next can resume it.
class TryAgain : public Error {
 public:
  using Error::Error;
};

// What a store has of one model, from one reception to the next.
struct KeptModel {
  Pin pin;
  // Dropped when the pin moves on, since a file that is open would keep its space if evicted.
  std::shared_ptr<const HeldWeights> last;
};

struct ReceptionState {
  KeptModel model, draft_model;
};

// One call of Deliver, from the offer until the weights are at hand. A berth has one at a time.
class Reception {
 public:
  using Stream = grpc::ServerReaderWriter<v1::DeliverResponse, v1::DeliverRequest>;

  struct Received {
    std::shared_ptr<const HeldWeights> weights;  // null for an offer ahead of time, or for none
    v1::WeightSource source = v1::WEIGHT_SOURCE_UNSPECIFIED;
  };

  struct Outcome {
    Received model, draft_model;
  };

  Reception(const WeightOptions& options, ReceptionState& state, Stream& stream,
            weights::StopCheck check_stop);

  // Throws HungUp, TryAgain, NoRoom or a plain Error.
  Outcome run(const v1::WeightOffer& offer);

 private:
  // One of the offer's models. Once found, it is either local or cached.
  struct Arrival {
    const v1::WeightOffer& message;
    KeptModel& kept;
    Offer offer;
    v1::WeightSource source = v1::WEIGHT_SOURCE_CACHE;
    std::optional<LocalCopy> local;
    std::optional<CachedModel> cached;
  };

  const v1::DeliverRequest& expect(v1::DeliverRequest::KindCase kind);
  void send(const v1::DeliverResponse& response);
  Arrival find(const v1::WeightOffer& message, KeptModel& kept);
  void find_local_copy(Arrival& arrival);
  void open_cache(Arrival& arrival);
  bool complete(Arrival& arrival, uint64_t spare_bytes, uint64_t other_bytes);
  bool fill(Arrival& arrival, uint64_t spare_bytes);
  void receive(const weights::ByteRanges& missing, Arrival& arrival);
  Received hold(Arrival& arrival);

  const WeightOptions& options_;
  ReceptionState& state_;
  Stream& stream_;
  weights::StopCheck check_stop_;
  v1::DeliverRequest request_;
  v1::WeightOffer message_;
};

}  // namespace shoal::worker
