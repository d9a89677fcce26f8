#include "engine/backend/gpu/queue.h"

#include <algorithm>

#include "engine/base/error.h"

namespace shoal::gpu {
namespace {

constexpr size_t kStagingBytes = 32 << 20;
constexpr size_t kStagingAlignment = 256;
constexpr size_t kFewestCommandsInAGraph = 6;
constexpr size_t kMostRecordedCommands = 1 << 16;

}  // namespace

class Queue::QueuedBuffer final : public Buffer {
 public:
  QueuedBuffer(Queue& queue, uint64_t bytes)
      : queue_(queue), memory_(queue.device_.allocate(Device::Memory::kDevice, bytes)) {}
  ~QueuedBuffer() override {
    try {
      queue_.finish();
    } catch (const Error&) {
      // A device that has failed says so again when it is next used.
    }
    queue_.forget_recordings();
  }
  QueuedBuffer(const QueuedBuffer&) = delete;
  QueuedBuffer& operator=(const QueuedBuffer&) = delete;

  void* address() const override { return memory_->address(); }

 private:
  Queue& queue_;
  std::unique_ptr<Buffer> memory_;
};

Queue::Queue(Device& device)
    : device_(device), staging_(device.allocate(Device::Memory::kPinned, kStagingBytes)) {}

std::unique_ptr<Buffer> Queue::allocate(uint64_t bytes) {
  auto buffer = std::make_unique<QueuedBuffer>(*this, bytes);
  if (bytes > 0) push(Copy{buffer->address(), nullptr, bytes});
  return buffer;
}

void Queue::upload(std::span<const std::byte> from, void* to) {
  for (size_t done = 0; done < from.size(); done += kStagingBytes) {
    const size_t bytes = std::min(kStagingBytes, from.size() - done);
    std::byte* staged = stage(bytes);
    std::copy_n(&from[done], bytes, staged);
    push(Copy{static_cast<std::byte*>(to) + done, staged, bytes});
  }
}

void Queue::download(const void* from, std::span<std::byte> to) {
  for (size_t done = 0; done < to.size(); done += kStagingBytes) {
    const size_t bytes = std::min(kStagingBytes, to.size() - done);
    std::byte* staged = stage(bytes);
    push(Copy{staged, static_cast<const std::byte*>(from) + done, bytes});
    finish();
    std::copy_n(staged, bytes, &to[done]);
  }
}

void Queue::submit() {
  try {
    start_pending();
  } catch (...) {
    pending_.clear();
    throw;
  }
  pending_.clear();
}

void Queue::finish() {
  submit();
  device_.wait();
  staged_ = 0;
  if (recorded_commands_ > kMostRecordedCommands) forget_recordings();
}

std::byte* Queue::stage(size_t bytes) {
  if (staged_ + bytes > kStagingBytes) finish();
  std::byte* start = staging_->as<std::byte>() + staged_;
  staged_ += round_up(bytes, kStagingAlignment);
  return start;
}

void Queue::start_pending() {
  if (!repeats_expected_ || pending_.size() < kFewestCommandsInAGraph) {
    return device_.start(pending_);
  }
  const auto seen = std::ranges::find(recordings_, pending_, &Recording::commands);
  if (seen == recordings_.end()) {
    device_.start(pending_);
    recordings_.push_back({pending_});
    recorded_commands_ += pending_.size();
    return;
  }
  if (seen->graph == nullptr) seen->graph = device_.capture(pending_);
  seen->graph->start();
}

void Queue::forget_recordings() {
  recordings_.clear();
  recorded_commands_ = 0;
}

}  // namespace shoal::gpu
