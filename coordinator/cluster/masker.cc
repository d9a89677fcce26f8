#include "coordinator/cluster/masker.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <iterator>
#include <optional>
#include <utility>

namespace shoal::cluster {
namespace {

// More than one, so that a slow mask does not delay the others.
constexpr size_t kMostHelpers = 4;
constexpr std::chrono::milliseconds kLongestWait{1};

}  // namespace

void Masker::update() {
  for (MaskRequest& request : scheduler_.take_mask_requests()) serve(std::move(request));
  std::unique_lock lock(mutex_);
  none_awaited_.wait_for(lock, kLongestWait, [&] { return awaited_.empty(); });
  awaited_.clear();
  std::vector<Result> results = std::exchange(results_, {});
  lock.unlock();
  for (Result& result : results) {
    if (result.error.empty()) {
      scheduler_.set_masks(result.request, std::move(result.masks));
    } else {
      scheduler_.fail_request(result.request, std::move(result.error));
      wake_();  // its slot may go to a request that then needs a first mask
    }
  }
}

void Masker::forget(RequestId id) {
  // Freeing its caches is work too.
  if (auto node = replies_.extract(id)) hand_to_helper([reply = std::move(node.mapped())] {});
}

void Masker::serve(MaskRequest request) {
  const RequestId id = request.request;
  std::shared_ptr<Reply>& reply = replies_[id];
  if (request.tokens.empty()) {
    reply = std::make_shared<Reply>(Reply{.constraint = request.constraint});
  } else {
    if (request.tokens.size() == 1 && request.guesses.empty()) {
      if (std::optional<TokenMask> mask = reply->matcher->advance_if_known(request.tokens[0])) {
        std::vector<TokenMask> masks;
        masks.push_back(std::move(*mask));
        return scheduler_.set_masks(id, std::move(masks));
      }
    }
    const std::scoped_lock lock(mutex_);
    awaited_.insert(id);
  }
  hand_to_helper([this, reply, request = std::move(request)] { compute(request, *reply); });
}

void Masker::compute(const MaskRequest& request, Reply& reply) {
  const RequestId id = request.request;
  Result result{.request = id};
  try {
    if (!reply.matcher) reply.matcher = reply.constraint->start();
    for (const Token token : request.tokens) reply.matcher->advance(token);
    result.masks.push_back(reply.matcher->mask());
    std::ranges::move(reply.matcher->masks_along(request.guesses),
                      std::back_inserter(result.masks));
  } catch (const std::exception& error) {
    result.error = error.what();
  }
  std::unique_lock lock(mutex_);
  results_.push_back(std::move(result));
  const bool awaited = awaited_.erase(id) != 0;
  const bool last = awaited_.empty();
  lock.unlock();
  if (!awaited) return wake_();
  if (last) none_awaited_.notify_one();
}

void Masker::hand_to_helper(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  const bool short_handed = tasks_.size() > idle_helpers_ && helpers_.size() < kMostHelpers;
  lock.unlock();
  if (short_handed) helpers_.emplace_back([this](const std::stop_token& stop) { help(stop); });
  has_tasks_.notify_one();
}

void Masker::help(const std::stop_token& stop) {
  for (;;) {
    std::unique_lock lock(mutex_);
    ++idle_helpers_;
    if (!has_tasks_.wait(lock, stop, [&] { return !tasks_.empty(); })) return;
    --idle_helpers_;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace shoal::cluster
