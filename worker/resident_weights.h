#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "engine/runtime/shard.h"

namespace shoal::worker {

class TableChecksums;

// The weights on a worker's device. They outlive shards and sessions, so that the next plan or the
// next coordinator loads only what is new. Nothing of any sequence is among them. The back end must
// outlive this. One thread at a time may call.
class ResidentWeights {
 public:
  // `model` is a HeldWeights::fingerprint.
  bool are_of(const std::string& model) const { return model_ == model; }
  // At most.
  uint64_t bytes() const { return bytes_; }

  // For a shard of `model`, which loads them up to `bytes`. They must be of that model, or freed.
  // `head` is of the file that has its MTP head, and the head of any other file is freed.
  std::shared_ptr<Weights> lend(const std::string& model, const std::string& head, uint64_t bytes);
  // The same for a draft model, whose bytes are among those. Any other's weights are freed.
  std::shared_ptr<Weights> lend_for_drafts(const std::string& draft_model);
  // Of the table of the model that was last lent, or null. They are kept since they take a reading
  // of all of it.
  std::shared_ptr<const TableChecksums>& table_checksums() { return table_checksums_; }
  // These two are for when no shard has them.
  void keep_only(const Share& share, bool with_mtp, bool with_draft_model);
  void free(std::string_view reason);
  // The device has failed, so they count as no model's.
  void distrust() { model_.reset(); }

 private:
  std::shared_ptr<Weights> weights_;
  std::optional<std::string> model_;
  std::string head_;
  std::shared_ptr<const TableChecksums> table_checksums_;
  std::shared_ptr<Weights> draft_weights_;
  std::string draft_model_;
  uint64_t bytes_ = 0;
};

}  // namespace shoal::worker
