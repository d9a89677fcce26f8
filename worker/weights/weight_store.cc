#include "worker/weights/weight_store.h"

#include <chrono>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "engine/base/random_id.h"
#include "proto/wire/weights/cache_dir.h"
#include "worker/weights/reception.h"

namespace shoal::worker {

class WeightStore::Service final : public v1::Weights::Service {
 public:
  explicit Service(WeightOptions options) : options_(std::move(options)) {
    options_.cache_dir = weights::cache_dir_or_default(options_.cache_dir);
    weights::close_cache_to_others(options_.cache_dir);
  }

  grpc::Status Deliver(grpc::ServerContext* context, Reception::Stream* stream) override {
    v1::DeliverRequest opening;
    if (!stream->Read(&opening)) return grpc::Status::CANCELLED;
    if (!opening.has_offer() || opening.offer().berth() >= kMostBerths) {
      return {grpc::StatusCode::FAILED_PRECONDITION,
              "a message of the weight transfer came out of turn"};
    }
    std::unique_lock lock(mutex_);
    std::shared_ptr<Shelf>& place = shelves_[opening.offer().berth()];
    if (!place) place = std::make_shared<Shelf>();
    const std::shared_ptr<Shelf> shelf = place;
    shelf->calls.insert(context);
    lock.unlock();
    grpc::Status status = answer(*context, *stream, opening.offer(), *shelf);
    lock.lock();
    shelf->calls.erase(context);
    return status;
  }

  std::optional<uint64_t> disk_bytes() const {
    if (options_.on_loopback || !options_.model_dir.empty()) return std::nullopt;
    return cache_capacity(options_.cache_dir / weights::kWeightFolder, options_.cache_size);
  }

  void cancel_deliveries(uint32_t berth) {
    const std::lock_guard lock(mutex_);
    if (!shelves_.contains(berth)) return;
    for (grpc::ServerContext* call : shelves_.at(berth)->calls) call->TryCancel();
  }

  void release(uint32_t berth) {
    cancel_deliveries(berth);
    const std::lock_guard lock(mutex_);
    shelves_.erase(berth);
  }

  std::shared_ptr<const HeldWeights> open(std::string_view ticket, bool draft_model) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [berth, shelf] : shelves_) {
      auto latest = (draft_model ? shelf->latest_draft : shelf->latest).lock();
      if (latest && ticket == shelf->ticket) return latest;
    }
    fail("this worker does not hold those weights: it restarted, or was offered others since");
  }

 private:
  // What has been delivered for one berth.
  struct Shelf {
    std::timed_mutex turn_to_receive;
    ReceptionState state;
    // These are under the store's mutex.
    std::set<grpc::ServerContext*> calls;
    std::weak_ptr<const HeldWeights> latest, latest_draft;  // which `state` owns
    std::string ticket;
  };

  grpc::Status answer(const grpc::ServerContext& context, Reception::Stream& stream,
                      const v1::WeightOffer& offer, Shelf& shelf) {
    v1::DeliverResponse response;
    try {
      *response.mutable_ready() = receive(context, stream, offer, shelf);
    } catch (const NoRoom& refusal) {
      response.mutable_no_room()->set_cause(refusal.what());
      response.mutable_no_room()->set_room_bytes(refusal.room_bytes);
    } catch (const HungUp&) {
      return grpc::Status::CANCELLED;
    } catch (const TryAgain& error) {
      return {grpc::StatusCode::UNAVAILABLE, error.what()};
    } catch (const std::exception& error) {
      return {grpc::StatusCode::FAILED_PRECONDITION, error.what()};
    }
    stream.Write(response);
    return grpc::Status::OK;
  }

  v1::DeliverResponse::Ready receive(const grpc::ServerContext& context, Reception::Stream& stream,
                                     const v1::WeightOffer& offer, Shelf& shelf) {
    const auto check_stop = [&context] {
      if (context.IsCancelled()) throw HungUp();
    };
    std::unique_lock turn(shelf.turn_to_receive, std::defer_lock);
    while (!turn.try_lock_for(std::chrono::milliseconds(100))) check_stop();
    check_stop();
    const Reception::Outcome outcome =
        Reception(options_, shelf.state, stream, check_stop).run(offer);

    v1::DeliverResponse::Ready ready;
    ready.set_source(outcome.model.source);
    ready.set_draft_model_source(outcome.draft_model.source);
    if (!outcome.model.weights) return ready;
    const std::lock_guard lock(mutex_);
    shelf.latest = outcome.model.weights;
    shelf.latest_draft = outcome.draft_model.weights;
    shelf.ticket = random_id("");
    ready.set_ticket(shelf.ticket);
    return ready;
  }

  WeightOptions options_;

  mutable std::mutex mutex_;
  std::map<uint32_t, std::shared_ptr<Shelf>> shelves_;  // by berth
};

WeightStore::WeightStore(WeightOptions options)
    : service_(std::make_unique<Service>(std::move(options))) {}

WeightStore::~WeightStore() = default;

grpc::Service& WeightStore::service() { return *service_; }

std::optional<uint64_t> WeightStore::disk_bytes() const { return service_->disk_bytes(); }

void WeightStore::cancel_deliveries(uint32_t berth) { service_->cancel_deliveries(berth); }

void WeightStore::release(uint32_t berth) { service_->release(berth); }

std::shared_ptr<const HeldWeights> WeightStore::open(std::string_view ticket) const {
  return service_->open(ticket, /*draft_model=*/false);
}

std::shared_ptr<const HeldWeights> WeightStore::open_draft_model(std::string_view ticket) const {
  return service_->open(ticket, /*draft_model=*/true);
}

}  // namespace shoal::worker
