#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/backend/gpu/device.h"

namespace shoal::gpu {

// Gathers commands until their results are wanted. A list that comes a second time is captured as
// a graph and replayed from then on, so the forward pass need not know of graphs at all.
// The device must outlive it, and it must outlive its buffers.
class Queue {
 public:
  explicit Queue(Device& device);

  // Zeroed. Its destructor waits for the commands that may use it.
  std::unique_ptr<Buffer> allocate(uint64_t bytes);

  void push(const Command& command) { pending_.push_back(command); }
  // Has done with `from` when it returns.
  void upload(std::span<const std::byte> from, void* to);
  // Waits for every earlier command.
  void download(const void* from, std::span<std::byte> to);

  // Whether the commands to come are likely enough to recur to be worth remembering.
  void expect_repeats(bool expected) { repeats_expected_ = expected; }
  void submit();
  void finish();

 private:
  class QueuedBuffer;
  struct Recording {
    std::vector<Command> commands;
    std::unique_ptr<Graph> graph;  // null until they have come twice
  };

  std::byte* stage(size_t bytes);
  void start_pending();
  void forget_recordings();

  Device& device_;
  std::unique_ptr<Buffer> staging_;  // pinned, and used from its start again after each wait
  size_t staged_ = 0;
  std::vector<Command> pending_;
  std::vector<Recording> recordings_;
  size_t recorded_commands_ = 0;
  bool repeats_expected_ = true;
};

}  // namespace shoal::gpu
