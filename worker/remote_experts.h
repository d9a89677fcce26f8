#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "engine/runtime/shard.h"
#include "worker/peer_link.h"

namespace shoal::worker {

// The experts of this worker's layers that other workers hold.
class RemoteExperts final : public ExpertExchange {
 public:
  // Dials the hosts. Throws an Error unless they and `own` hold each expert exactly once.
  RemoteExperts(const LinkContext& context, const ModelConfig& config, const Share& own,
                const v1::Load& load);

  void begin_step(uint64_t number) { message_.mutable_expert_call()->set_step(number); }

  void dispatch(uint32_t layer, std::span<const float> inputs,
                std::span<const ExpertChoice> choices) override;
  void collect(std::span<float> sums) override;
  void between_layers() override { waiter_.poll(); }

 private:
  struct Host {
    Host(const LinkContext& context, const std::string& address) : link(context, address) {}

    PeerLink link;
    std::vector<size_t> rows;  // those that the last dispatch sent it
  };
  static constexpr int kHere = -1;
  static constexpr int kNowhere = -2;

  void place(const Share& share, int holder);

  Waiter& waiter_;
  const ModelConfig& config_;
  std::deque<Host> hosts_;
  std::map<uint32_t, std::vector<int>> holders_;  // by layer and expert: an index into `hosts_`
  v1::PeerMessage message_;                       // kept for its buffers
};

// The host's side: runs the call on the experts that `shard` holds. A bad call gets an error.
void answer_expert_call(Shard& shard, const v1::ExpertCall& call, v1::PartialSums& answer);

}  // namespace shoal::worker
