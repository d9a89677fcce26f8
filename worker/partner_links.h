#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/model/share.h"
#include "engine/runtime/partners.h"
#include "worker/peer_link.h"

namespace shoal::worker {

// The other workers of a tensor split's stage. Each sends on the links that it dialled, so an
// exchange is one message each way between every two, and takes half a round trip.
class PartnerLinks final : public Partners {
 public:
  // Dials the others. Throws an Error unless their portions and `own` make up the model.
  PartnerLinks(const LinkContext& context, const ModelLayout& layout, const Portion& own,
               const v1::Load& load);

  // The owner sends the step to the others. It is as it was when this returns.
  void begin_step(v1::Step& step);
  // Tells the others that this step has failed here, so that they wait for nothing more.
  void give_up(const std::string& cause);
  // For handlers: sums that came on a link that a partner dialled.
  void deliver(v1::PartialSums& sums);

  uint32_t rank() const override { return rank_; }
  bool overlaps(uint32_t rows) const override {
    return least_overlapped_rows_ != 0 && rows >= least_overlapped_rows_;
  }
  void send(size_t count, const std::function<void(std::span<float>)>& fill) override;
  std::span<const std::span<const float>> receive() override;

 private:
  void send_to_all(v1::PeerMessage& message);
  // Of the exchange of that number, in this step.
  v1::PeerMessage& own_message(uint32_t exchange) { return own_.at(exchange % kMostUnderWay); }

  Waiter& waiter_;
  uint32_t rank_ = 0;
  uint32_t least_overlapped_rows_;
  std::vector<std::unique_ptr<PeerLink>> links_;  // by rank; null for this worker
  uint64_t step_ = 0;
  uint32_t sent_ = 0;
  uint32_t received_ = 0;
  std::array<v1::PeerMessage, kMostUnderWay> own_;
  std::vector<std::span<const float>> values_;
};

}  // namespace shoal::worker
