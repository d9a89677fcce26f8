#include "coordinator/gateway/drain.h"

#include <thread>

namespace shoal::gateway {

void Drain::watch(const std::shared_ptr<HttpExchange>& exchange) {
  forget_ended();
  open_.push_back(exchange);
}

size_t Drain::open_replies() {
  forget_ended();
  return open_.size();
}

void Drain::describe_in(ClusterStatus& status) const {
  if (!begun_) return;
  status.ready = status.accepting = false;
  status.detail = "the server is stopping";
}

void Drain::run(const HttpServer::Post& post, std::chrono::milliseconds timeout) {
  constexpr std::chrono::milliseconds kCheckInterval{20};
  begun_ = true;
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!done_ && std::chrono::steady_clock::now() < deadline) {
    post([this] {
      forget_ended();
      if (open_.empty()) done_ = true;
    });
    std::this_thread::sleep_for(kCheckInterval);
  }
}

void Drain::forget_ended() {
  std::erase_if(open_, [](const std::weak_ptr<HttpExchange>& watched) {
    const std::shared_ptr<HttpExchange> exchange = watched.lock();
    return !exchange || !exchange->open();
  });
}

}  // namespace shoal::gateway
