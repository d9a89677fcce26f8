#include "worker/partner_links.h"

#include <malloc.h>

#include <algorithm>

#include "engine/base/error.h"
#include "proto/wire/wire.h"

namespace shoal::worker {
namespace {

// gRPC allocates every message afresh. Were the heap given back to the system after each exchange,
// the next would have to fault it in again. This holds for the whole process.
void keep_freed_messages_in_the_heap() {
  constexpr int kLargestMessageBytes = 16 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargestMessageBytes);
  mallopt(M_TRIM_THRESHOLD, 2 * kLargestMessageBytes);
}

}  // namespace

PartnerLinks::PartnerLinks(const LinkContext& context, const ModelLayout& layout,
                           const Portion& own, const v1::Load& load)
    : waiter_(context.waiter), least_overlapped_rows_(load.least_overlapped_tokens()) {
  std::vector<Portion> portions;
  for (const v1::Load::Partner& partner : load.partners()) {
    portions.push_back(from_wire(partner.portion()));
  }
  check_adjoin(layout, portions);
  rank_ = static_cast<uint32_t>(std::ranges::find(portions, own) - portions.begin());
  if (portions.size() < 2 || rank_ == portions.size()) {
    fail("a tensor split needs two or more partners, and this worker among them");
  }
  for (const v1::Load::Partner& partner : load.partners()) {
    links_.push_back(
        links_.size() == rank_ ? nullptr : std::make_unique<PeerLink>(context, partner.address()));
  }
  keep_freed_messages_in_the_heap();
}

void PartnerLinks::begin_step(v1::Step& step) {
  step_ = step.number();
  sent_ = received_ = 0;
  if (rank_ != 0) return;
  v1::PeerMessage message;
  message.mutable_step()->Swap(&step);
  send_to_all(message);
  message.mutable_step()->Swap(&step);
}

void PartnerLinks::give_up(const std::string& cause) {
  v1::PeerMessage message;
  v1::PartialSums& sums = *message.mutable_sums();
  sums.set_step(step_);
  sums.set_sender(rank_);
  sums.set_error(cause);
  send_to_all(message);
}

void PartnerLinks::deliver(v1::PartialSums& sums) {
  if (sums.sender() < links_.size() && sums.sender() != rank_) links_[sums.sender()]->deliver(sums);
}

void PartnerLinks::send(size_t count, const std::function<void(std::span<float>)>& fill) {
  invariant(sent_ - received_ < kMostUnderWay, "only so many exchanges are under way");
  v1::PeerMessage& message = own_message(sent_);
  v1::PartialSums& sums = *message.mutable_sums();
  sums.set_step(step_);
  sums.set_layer(sent_++);
  sums.set_sender(rank_);
  sums.clear_rows();
  fill(extend(*sums.mutable_rows(), count));
  send_to_all(message);
  // A stream takes the next message only once the loop has seen this one leave.
  waiter_.poll();
}

std::span<const std::span<const float>> PartnerLinks::receive() {
  const uint32_t exchange = received_++;
  values_.clear();
  for (const std::unique_ptr<PeerLink>& link : links_) {
    values_.push_back(link ? link->receive(step_, exchange)
                           : span_of(own_message(exchange).sums().rows()));
    // Or the partner would wait for the rest of a long message while this worker computes.
    if (link && received_ == sent_) link->flush();
  }
  return values_;
}

void PartnerLinks::send_to_all(v1::PeerMessage& message) {
  for (const std::unique_ptr<PeerLink>& link : links_) {
    if (link) link->send(message);
  }
}

}  // namespace shoal::worker
