#include "proto/transport/socket_pump.h"

#include <grpcpp/completion_queue.h>

#include <thread>

namespace shoal {

class SocketPump::Impl {
 public:
  ~Impl() { empty_queue_.Shutdown(); }

 private:
  grpc::CompletionQueue empty_queue_;
  std::jthread thread_{[this] {
    void* tag = nullptr;
    bool succeeded = false;
    empty_queue_.Next(&tag, &succeeded);
  }};
};

SocketPump::SocketPump() : impl_(std::make_unique<Impl>()) {}

SocketPump::~SocketPump() = default;

}  // namespace shoal
