#include "worker/weights/weight_store.h"

#include <chrono>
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
    std::unique_lock lock(mutex_);
    calls_.insert(context);
    lock.unlock();
    grpc::Status status = answer(*context, *stream);
    lock.lock();
    calls_.erase(context);
    return status;
  }

  std::optional<uint64_t> disk_bytes() const {
    if (options_.on_loopback || !options_.model_dir.empty()) return std::nullopt;
    return cache_capacity(options_.cache_dir / weights::kWeightFolder, options_.cache_size);
  }

  void cancel_deliveries() {
    const std::lock_guard lock(mutex_);
    for (grpc::ServerContext* call : calls_) call->TryCancel();
  }

  std::shared_ptr<const HeldWeights> open(std::string_view ticket, bool draft_model) const {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const HeldWeights> latest = (draft_model ? latest_draft_ : latest_).lock();
    if (!latest || ticket != ticket_) {
      fail("this worker does not hold those weights: it restarted, or was offered others since");
    }
    return latest;
  }

 private:
  grpc::Status answer(const grpc::ServerContext& context, Reception::Stream& stream) {
    v1::DeliverResponse response;
    try {
      *response.mutable_ready() = receive(context, stream);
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

  v1::DeliverResponse::Ready receive(const grpc::ServerContext& context,
                                     Reception::Stream& stream) {
    const auto check_stop = [&context] {
      if (context.IsCancelled()) throw HungUp();
    };
    std::unique_lock turn(turn_to_receive_, std::defer_lock);
    while (!turn.try_lock_for(std::chrono::milliseconds(100))) check_stop();
    check_stop();
    const Reception::Outcome outcome = Reception(options_, state_, stream, check_stop).run();

    v1::DeliverResponse::Ready ready;
    ready.set_source(outcome.model.source);
    ready.set_draft_model_source(outcome.draft_model.source);
    if (!outcome.model.weights) return ready;
    const std::lock_guard lock(mutex_);
    latest_ = outcome.model.weights;
    latest_draft_ = outcome.draft_model.weights;
    ticket_ = random_id("");
    ready.set_ticket(ticket_);
    return ready;
  }

  WeightOptions options_;

  std::timed_mutex turn_to_receive_;
  ReceptionState state_;

  mutable std::mutex mutex_;
  std::set<grpc::ServerContext*> calls_;
  std::weak_ptr<const HeldWeights> latest_, latest_draft_;  // which `state_` owns
  std::string ticket_;
};

WeightStore::WeightStore(WeightOptions options)
    : service_(std::make_unique<Service>(std::move(options))) {}

WeightStore::~WeightStore() = default;

grpc::Service& WeightStore::service() { return *service_; }

std::optional<uint64_t> WeightStore::disk_bytes() const { return service_->disk_bytes(); }

void WeightStore::cancel_deliveries() { service_->cancel_deliveries(); }

std::shared_ptr<const HeldWeights> WeightStore::open(std::string_view ticket) const {
  return service_->open(ticket, /*draft_model=*/false);
}

std::shared_ptr<const HeldWeights> WeightStore::open_draft_model(std::string_view ticket) const {
  return service_->open(ticket, /*draft_model=*/true);
}

}  // namespace shoal::worker
