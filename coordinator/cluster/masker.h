// Gives the scheduler the masks that it asks for. Those that take work are computed on other
// threads.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "coordinator/scheduler/scheduler.h"

namespace shoal::cluster {

// Only the scheduler's thread may call. The scheduler must outlive it.
class Masker {
 public:
  // `wake` is called, on any thread, when there is something for `update` to do.
  Masker(Scheduler& scheduler, std::function<void()> wake)
      : scheduler_(scheduler), wake_(std::move(wake)) {}

  // A stream that misses a step waits for the whole of it, so this waits up to a millisecond for
  // the masks that it has just been asked for.
  void update();
  // Call when a request has finished.
  void forget(RequestId id);

 private:
  // A helper has it to itself while its mask is under way.
  struct Reply {
    std::shared_ptr<const Constraint> constraint;
    std::unique_ptr<Matcher> matcher;
  };

  struct Result {
    RequestId request = 0;
    std::vector<TokenMask> masks;
    std::string error;
  };

  void serve(MaskRequest request);
  void compute(const MaskRequest& request, Reply& reply);
  void hand_to_helper(std::function<void()> task);
  void help(const std::stop_token& stop);

  Scheduler& scheduler_;
  const std::function<void()> wake_;
  std::map<RequestId, std::shared_ptr<Reply>> replies_;

  std::mutex mutex_;
  std::condition_variable_any has_tasks_;
  std::deque<std::function<void()>> tasks_;
  std::vector<Result> results_;
  std::set<RequestId> awaited_;  // by `update`, which then needs no `wake`
  std::condition_variable none_awaited_;
  size_t idle_helpers_ = 0;

  std::vector<std::jthread> helpers_;  // started as they are needed
};

}  // namespace shoal::cluster
