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

// What a store's receptions hand on from one to the next.
struct ReceptionState {
  Pin pin;
  // Dropped when the pin moves on, since a file that is open would keep its space if evicted.
  std::shared_ptr<const HeldWeights> last;
};

// One call of Deliver, from the offer until the weights are at hand. A store runs one at a time.
class Reception {
 public:
  using Stream = grpc::ServerReaderWriter<v1::DeliverResponse, v1::DeliverRequest>;

  struct Outcome {
    std::shared_ptr<const HeldWeights> weights;  // null for an offer ahead of time
    v1::WeightSource source;
  };

  Reception(const WeightOptions& options, ReceptionState& state, Stream& stream,
            weights::StopCheck check_stop);

  // Throws HungUp, TryAgain, NoRoom or a plain Error.
  Outcome run();

 private:
  const v1::DeliverRequest& expect(v1::DeliverRequest::KindCase kind);
  void send(const v1::DeliverResponse& response);
  void read_offer();
  std::optional<Outcome> use_local_copy();
  Outcome use_cache();
  void fill(CachedModel& cached, const weights::ByteRanges& in_use);
  void receive(const weights::ByteRanges& missing, CachedModel& cached);

  const WeightOptions& options_;
  ReceptionState& state_;
  Stream& stream_;
  weights::StopCheck check_stop_;
  v1::DeliverRequest request_;
  v1::WeightOffer message_;
  Offer offer_;
};

}  // namespace shoal::worker
