#include "coordinator/cluster/transfer.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "engine/model/head_file.h"
#include "proto/transport/log.h"

namespace shoal::cluster {

using director::Setback;

Transfer::Transfer(const Context& context, std::shared_ptr<RemoteWorker> worker, const Plan& plan,
                   size_t place, Purpose purpose, OnEnd on_end)
    : context_(context),
      worker_(std::move(worker)),
      address_(worker_->address()),
      berth_(worker_->welcome().berth()),
      thread_([this, purpose, on_end = std::move(on_end), share = plan.shares[place],
               capacity = plan.pipeline.capacity](const std::stop_token& stop) {
        on_loop([on_end, outcome = run(share, capacity, purpose, stop)] { on_end(outcome); });
      }) {}

Transfer::~Transfer() {
  if (worker_->status.state != WorkerState::kReceiving) return;
  worker_->status.state = WorkerState::kSpare;
  worker_->status.progress = 0;
}

Transfer::Outcome Transfer::run(const Share& share, const Capacity& capacity, Purpose purpose,
                                const std::stop_token& stop) {
  const ModelLayout& layout = context_.layout;
  std::vector<TensorSlice> slices = slices_of(layout, share, capacity.mtp);
  std::vector<TensorSlice> draft_slices = extract_head_slices(slices);
  if (share.has_draft_model(layout.config, capacity)) {
    const ModelLayout& small = *layout.draft_model;
    draft_slices = slices_of(small, whole_share(small.config));
  }
  const auto on_progress = [this](uint64_t sent, uint64_t total) {
    on_loop([this, sent, total] { show_progress(sent, total); });
  };
  const auto setback = [this](Setback::Kind kind, const std::exception& error, uint64_t room = 0) {
    return Outcome{.setback = Setback{kind, address_, error.what(), room}};
  };
  try {
    const auto channel = open_channel(address_, context_.security);
    if (purpose == Purpose::kStaging) {
      context_.weights.stage(channel, slices, on_progress, stop, draft_slices, berth_);
      return {};
    }
    const Delivery delivery =
        context_.weights.deliver(channel, slices, on_progress, stop, draft_slices, berth_);
    log_info(
        "worker ", address_, " reads its weights from ", source_text(delivery.source),
        draft_slices.empty()
            ? ""
            : concat(layout.draft_model ? " and the draft model from " : " and the MTP head from ",
                     source_text(delivery.draft_model_source)),
        delivery.bytes_sent == 0 ? ""
                                 : concat(", with ", delivery.bytes_sent >> 20, " MiB newly sent"));
    return {.ticket = delivery.ticket};
  } catch (const DeliveryInterrupted& error) {
    return setback(Setback::Kind::kBrokenLink, error);
  } catch (const NoRoomForShare& error) {
    return setback(Setback::Kind::kNoRoom, error,
                   error.room_bytes - std::min(error.room_bytes, context_.header_bytes));
  } catch (const ModelChanged& error) {
    return setback(Setback::Kind::kModelChanged, error);
  } catch (const std::exception& error) {
    return setback(Setback::Kind::kRefusal, error);
  }
}

// `sent` starts from zero again in each round of a transfer.
void Transfer::show_progress(uint64_t sent, uint64_t total) {
  WorkerStatus& status = worker_->status;
  status.received_weight_bytes += sent - std::min(sent, std::exchange(counted_bytes_, sent));
  if (sent == 0) log_info("sending ", total >> 20, " MiB of weights to worker ", address_);
  // One that is running a share shows as that.
  if (worker_->lost() || status.state == WorkerState::kReady) return;
  status.state = WorkerState::kReceiving;
  status.progress = static_cast<double>(sent) / static_cast<double>(total);
}

void Transfer::on_loop(std::function<void()> task) {
  context_.loop.post([alive = std::weak_ptr(alive_), task = std::move(task)] {
    if (!alive.expired()) task();
  });
}

}  // namespace shoal::cluster
