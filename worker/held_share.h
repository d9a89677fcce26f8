#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "engine/runtime/shard.h"
#include "worker/resources.h"

namespace shoal::worker {

// What a plan asks one worker to hold.
struct Assignment {
  Share share;
  Capacity capacity;
  RopeOverrides rope;
  bool has_head_file = false;  // for the MTP head

  bool operator==(const Assignment&) const = default;
};

// An assignment on a worker's device, with the files that its steps still read. One thread at a
// time may call.
class HeldShare {
 public:
  struct Hooks {
    std::function<void(uint64_t bytes)> claim;         // throws unless the share may take so many
    std::function<void(double fraction)> on_progress;  // of the load
    std::function<void()> attend;  // lets the loop run, and throws if the work is abandoned
  };

  // Loads what the device lacks from the delivery that has that ticket. For a new model it may
  // replace the berth's back end, so that may hold no other share. Both must outlive this.
  // Throws WeightsDamaged, after which what was loaded before the damage is sound, and stays.
  HeldShare(const Resources& resources, Berth& berth, const Assignment& assignment,
            const std::string& ticket, const Hooks& hooks);

  const ModelLayout& layout() const { return layout_; }
  Shard& shard() const { return *shard_; }
  // The bytes of weights that the load had to read.
  uint64_t read_bytes() const { return read_bytes_; }
  // Whether a step has met damage, which only another delivery mends.
  bool found_damage() const {
    return delivered_->found_damage() || (for_drafts_ && for_drafts_->found_damage());
  }

 private:
  void open_delivery(const WeightStore& store, const Assignment& assignment,
                     const std::string& ticket);
  std::unique_ptr<Shard> load_draft_model(Berth& berth, const Capacity& capacity,
                                          const Hooks& hooks);
  Shard::Progress counting(const Hooks& hooks, uint64_t bytes_to_follow = 0);

  ModelLayout layout_;
  // Steps read these for a table's rows, and for borrowed experts.
  std::shared_ptr<const HeldWeights> delivered_;
  std::shared_ptr<const HeldWeights> for_drafts_;  // a draft model, an MTP head, or null
  std::unique_ptr<Shard> shard_;
  uint64_t read_bytes_ = 0;
};

}  // namespace shoal::worker
