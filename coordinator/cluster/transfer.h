#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "coordinator/cluster/remote_worker.h"
#include "coordinator/cluster/weight_sender.h"
#include "coordinator/director/messages.h"

namespace shoal::cluster {

// One worker's weights on their way, on a thread of its own. It keeps the worker's status up to
// date. Destroying it stops the transfer, and no handler runs after that. Only the loop's thread
// may call.
class Transfer {
 public:
  struct Context {
    EventLoop& loop;
    const LinkSecurity& security;
    const ModelLayout& layout;
    const WeightSender& weights;
    uint64_t header_bytes = 0;  // the most that a worker stores beside its share
  };

  enum class Purpose : uint8_t { kStaging, kLoading };

  struct Outcome {
    std::string ticket;  // if it is for loading
    std::optional<director::Setback> setback;
  };
  // A handler, as in Stream. It may destroy the transfer.
  using OnEnd = std::function<void(Outcome)>;

  // Of the share at `place` in the plan.
  Transfer(const Context& context, std::shared_ptr<RemoteWorker> worker, const Plan& plan,
           size_t place, Purpose purpose, OnEnd on_end);
  ~Transfer();

 private:
  Outcome run(const Share& share, const Capacity& capacity, Purpose purpose,
              const std::stop_token& stop);
  void show_progress(uint64_t sent, uint64_t total);
  void on_loop(std::function<void()> task);

  const Context context_;
  const std::shared_ptr<RemoteWorker> worker_;
  const std::string address_;
  const uint32_t berth_;
  uint64_t counted_bytes_ = 0;
  // Tasks that the thread has posted outlive this, and look here first.
  const std::shared_ptr<void> alive_ = std::make_shared<bool>();
  std::jthread thread_;
};

}  // namespace shoal::cluster
