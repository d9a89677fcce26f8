#include "coordinator/cluster/plan_basis.h"

#include <utility>

#include "coordinator/cluster/survey.h"
#include "proto/wire/wire.h"

namespace shoal::cluster {
namespace {

void write(const Link& link, v1::LinkSpeed& message) {
  message.set_round_trip_seconds(link.round_trip_seconds);
  message.set_bytes_per_second(link.bytes_per_second);
}

}  // namespace

std::string encode_basis(const Placement& placement) {
  v1::PlanBasis basis;
  for (const WorkerDescription& worker : placement.workers) {
    v1::PlanBasis::Worker& message = *basis.add_workers();
    message.set_address(worker.name);
    *message.mutable_speed() = to_wire(worker.speed);
    for (const CorrectionKind& kind : kCorrectionKinds) {
      message.add_corrections(worker.corrections.*kind.factor);
    }
    write(worker.link, *message.mutable_link());
    for (const auto& [peer, link] : worker.peers)
      write(link, (*message.mutable_peers())[static_cast<uint32_t>(peer)]);
  }
  for (const std::vector<uint64_t>& counts : placement.expert_picks) {
    basis.add_picks()->mutable_counts()->Add(counts.begin(), counts.end());
  }
  return basis.SerializeAsString();
}

std::optional<PlanBasis> decode_basis(const std::string& bytes) {
  v1::PlanBasis message;
  if (!message.ParseFromString(bytes) || message.workers().empty()) return std::nullopt;
  PlanBasis basis;
  for (const v1::PlanBasis::Worker& each : message.workers()) {
    WorkerDescription& worker = basis.workers.emplace_back(WorkerDescription{
        .name = each.address(), .speed = from_wire(each.speed()), .link = link_of(each.link())});
    if (std::cmp_not_equal(each.corrections_size(), kCorrectionKinds.size())) return std::nullopt;
    for (int index = 0; const CorrectionKind& kind : kCorrectionKinds) {
      worker.corrections.*kind.factor = each.corrections(index++);
    }
    for (const auto& peer : each.peers()) worker.peers[peer.first] = link_of(peer.second);
  }
  for (const v1::Usage::Picks& picks : message.picks()) {
    basis.expert_picks.emplace_back(picks.counts().begin(), picks.counts().end());
  }
  return basis;
}

}  // namespace shoal::cluster
