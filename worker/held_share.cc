#include "worker/held_share.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/model/footprint.h"
#include "engine/model/head_file.h"
#include "proto/transport/log.h"
#include "worker/weights/checked_table.h"

namespace shoal::worker {
namespace {

// For a layout whose MTP head may be in a file of its own.
Shard::Read reader_of(const HeldWeights& model, const HeldWeights& head) {
  return [of_model = model.reader(), of_head = head.reader()](uint32_t part, uint64_t offset,
                                                              std::span<std::byte> bytes) {
    if (part < kFirstPartOfHead) return of_model(part, offset, bytes);
    of_head(part - kFirstPartOfHead, offset, bytes);
  };
}

// Null if there is no `table`. It is read through only if the `kept` checksums are not its own.
std::unique_ptr<Table> open_table(std::shared_ptr<const HeldWeights> source,
                                  const TensorSlice& table,
                                  std::shared_ptr<const TableChecksums>& kept,
                                  const Shard::Progress& progress) {
  if (kept && !kept->are_of(table)) kept.reset();
  if (!table) return nullptr;
  if (!kept) kept = std::make_shared<TableChecksums>(table, source->reader(), progress);
  return std::make_unique<CheckedTable>(std::move(source), kept);
}

}  // namespace

HeldShare::HeldShare(const Resources& resources, Berth& berth, const Assignment& assignment,
                     const std::string& ticket, const Hooks& hooks) {
  open_delivery(resources.weights, assignment, ticket);
  const Share& share = assignment.share;
  const Capacity& capacity = assignment.capacity;
  const HeldWeights& of_head = has_head_file(layout_) ? *for_drafts_ : *delivered_;
  const Footprint parts = footprint(layout_, share, capacity);
  const uint64_t needed = parts.total();
  hooks.claim(needed);
  std::vector<TensorSlice> slices = slices_of(layout_, share, capacity.mtp);
  of_head.require(extract_head_slices(slices));
  delivered_->require(slices);
  ResidentWeights& on_device = berth.on_device;
  if (!on_device.are_of(delivered_->fingerprint())) {
    on_device.free("another model needs the memory");
    if (resources.open_checked) berth.backend = resources.open_checked(layout_);
  }
  Backend& backend = resources.backend_of(berth);
  std::shared_ptr<Weights> weights =
      on_device.lend(delivered_->fingerprint(), of_head.fingerprint(), parts.weights);

  std::unique_ptr<Shard> small;
  if (layout_.draft_model) small = load_draft_model(berth, capacity, hooks);
  std::unique_ptr<Table> table =
      open_table(delivered_, table_of(layout_for(layout_, share), share),
                 on_device.table_checksums(), counting(hooks, parts.weights));
  shard_ = std::make_unique<Shard>(backend, reader_of(*delivered_, of_head), layout_, share,
                                   capacity, counting(hooks), std::move(weights), std::move(table));
  if (small) shard_->draft_with(std::move(small), hooks.attend);
  if (capacity.borrow_from_rows != 0 && backend.downloads_are_costly() && delivered_->is_whole()) {
    shard_->borrow_experts(delivered_->reader(), layout_);
  }
  log_info("loaded a share of ", needed >> 20, " MiB",
           layout_.draft_model ? " with the draft model" : "", ", reading ", read_bytes_ >> 20,
           " MiB");
}

void HeldShare::open_delivery(const WeightStore& store, const Assignment& assignment,
                              const std::string& ticket) {
  const auto& [share, capacity, rope, with_head_file] = assignment;
  delivered_ = store.open(ticket);
  const gguf::File& file = delivered_->file();
  layout_ = read_layout(file, rope);
  if (with_head_file && capacity.mtp && share.has_head(layout_.config)) {
    for_drafts_ = store.open_draft_model(ticket);
    layout_ = read_layout_with_head(file, for_drafts_->file(), rope);
  } else if (with_head_file) {
    // The plan took no account of a head in the model's file, so a portion may not suit that one.
    layout_.mtp.reset();
    layout_.config.mtp_layer.clear();
  }
  validate(layout_.config, share, capacity);
  if (share.has_draft_model(layout_.config, capacity)) {
    for_drafts_ = store.open_draft_model(ticket);
    layout_.draft_model = std::make_shared<ModelLayout>(read_layout(for_drafts_->file()));
  }
}

// Its kernels are not checked at start-up, since no answer depends on their results.
std::unique_ptr<Shard> HeldShare::load_draft_model(Berth& berth, const Capacity& capacity,
                                                   const Hooks& hooks) {
  const ModelLayout& layout = *layout_.draft_model;
  const Share whole = whole_share(layout.config);
  for_drafts_->require(slices_of(layout, whole));
  const auto on_progress = [&](uint64_t loaded, uint64_t /*total*/) {
    read_bytes_ = loaded;
    hooks.attend();
  };
  std::shared_ptr<const TableChecksums> checksums;
  std::unique_ptr<Table> table =
      open_table(for_drafts_, table_of(layout, whole), checksums, on_progress);
  return std::make_unique<Shard>(
      *berth.backend, for_drafts_->reader(), layout, whole, capacity_of_draft_model(capacity),
      on_progress, berth.on_device.lend_for_drafts(for_drafts_->fingerprint()), std::move(table));
}

// For the next part of the load, whose bytes it adds to those read so far.
Shard::Progress HeldShare::counting(const Hooks& hooks, uint64_t bytes_to_follow) {
  return [this, &hooks, bytes_to_follow, before = read_bytes_](uint64_t loaded, uint64_t total) {
    read_bytes_ = before + loaded;
    const uint64_t all = std::max<uint64_t>(before + total + bytes_to_follow, 1);
    hooks.on_progress(static_cast<double>(read_bytes_) / static_cast<double>(all));
  };
}

}  // namespace shoal::worker
