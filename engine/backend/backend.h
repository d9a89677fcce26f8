// The seam between a model and a device: coarse operations on preallocated, opaque buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/backend/operands.h"
#include "engine/base/error.h"
#include "engine/ops/batch.h"
#include "engine/ops/device_speed.h"

namespace shoal {

// Given one device's terms of an exchange, fills in the sums of all its partners'.
using Relay = std::function<void(std::span<const float> terms, std::span<float> sums)>;

// The device is sound, but a step has spoiled its sequences, which must be computed again.
class StepLost : public Error {
 public:
  using Error::Error;
};

// One thread at a time may call. Operations take effect in the order of the calls, and trust
// their arguments: the shard has checked whatever came from outside. The reference back end
// spells out what each one computes.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  // Takes under a second, and wants the device to itself.
  virtual DeviceSpeed measure_speed() = 0;

  // Memory. Whatever allocates throws an Error when there is too little.
  virtual std::unique_ptr<Buffer> allocate(uint64_t bytes) = 0;  // zeroed
  virtual void upload(std::span<const std::byte> from, const Buffer& to) = 0;
  virtual void download_all(std::span<const Download> parts) = 0;  // waits once for them all
  void download(const Buffer& from, std::span<std::byte> to) { download_all({{{&from, to}}}); }
  // Between stretches of bytes that do not overlap.
  virtual void copy(const Buffer& from, uint64_t from_offset, const Buffer& to, uint64_t to_offset,
                    uint64_t bytes) = 0;
  virtual Matrix allocate_matrix(const MatrixShape& shape) = 0;
  // `blocks` is whole rows as a file has them; `first_row` is a multiple of kTileRows.
  virtual void load_rows(const Matrix& matrix, uint32_t place, uint32_t first_row,
                         std::span<const std::byte> blocks) = 0;
  // Makes the room that operations work in at least `workspace_bytes(...)` large.
  virtual void reserve_workspace(uint64_t bytes) = 0;

  // A device may hold operations back until a download. This waits for them.
  virtual void finish() {}

  // Whether the caller may read and write a buffer at its address, between operations.
  virtual bool computes_in_host_memory() const { return false; }
  // Whether a download costs so much that it pays to send shortlists in place of logits.
  virtual bool downloads_are_costly() const { return false; }
  // An upload that need not wait for earlier operations, as none that is unfinished uses `to`.
  virtual void upload_beside(std::span<const std::byte> from, const Buffer& to) {
    upload(from, to);
  }
  // Downloads, and then calls `use`, while a device may already be at the operations of `work`.
  // Those must neither transfer anything nor write to the parts.
  virtual void download_beside(std::span<const Download> parts, const std::function<void()>& use,
                               const std::function<void()>& work) {
    download_all(parts);
    use();
    work();
  }

  // Replaces the terms with what `relay` makes of them. A device may hold that call back, and make
  // it within a later one of these functions, as its operations reach this point. That function
  // then throws what the relay does, or StepLost if the device gave up waiting for it.
  virtual void exchange(Rows terms, const Relay& relay) {
    const size_t count = size_t{terms.count} * terms.width;
    std::vector<float> values(2 * count);
    const std::span<float> own = std::span(values).first(count);
    const std::span<float> sums = std::span(values).last(count);
    download(*terms.buffer, std::as_writable_bytes(own));
    relay(own, sums);
    upload(std::as_bytes(sums), *terms.buffer);
  }
  // The relays that are held back are called, or else forgotten. The second does not throw.
  virtual void call_relays() {}
  virtual void drop_relays() {}

  // Names the batch that the operations below mean. It must stay alive while they are called.
  virtual void begin_step(const Batch& batch) = 0;

  // The table has the rows of the tokens from `first_token` on. Any other token gets zeros.
  virtual void embed(const Matrix& table, uint32_t first_token, Rows output) = 0;
  // Copies the rows that yield logits.
  virtual void select_outputs(Rows input, Rows output) = 0;
  // Caches the batch's keys and values, then attends causally, gating each head if configured.
  // With no rows of queries, it only caches. `sinks`, if there are any, are a score for each head
  // that joins its softmax and has no value.
  virtual void attend(const AttentionConfig& config, Rows queries, Rows keys, Rows values,
                      const KvCache& cache, const Buffer* sinks, Rows output) = 0;

  // Each token attends to all those of its segment, and nothing is cached. No head has a gate.
  virtual void attend_both_ways(const AttentionConfig& config, Rows queries, Rows keys, Rows values,
                                Rows output) = 0;

  // The parts of sparse attention. The first keeps the rows of the tokens that end a record.
  virtual void record(Rows rows, const Records& records) = 0;
  // Gives each token that ends a pool the row of that pool, and the other tokens zeros.
  virtual void pool(const Pooling& pooling, const PoolInputs& inputs, Rows output) = 0;
  // For each token that sees more pools than the budget, writes the best as uint32s in ascending
  // order, `picking.budget` to a row. A pool's score is the sum over the query's heads of
  // max(head . key, 0), times the head's weight if `head_weights` has a width. A tie goes to the
  // earlier pool. The picks are distinct even if scores are not finite.
  virtual void pick(const Picking& picking, Rows queries, Rows head_weights, const Records& keys,
                    const Buffer& picks) = 0;
  // As `attend`, but it caches nothing, and reads only what is in reach.
  virtual void attend_within(const AttentionConfig& config, Rows queries, const Reach& reach,
                             Rows output) = 0;

  // These three carry out their own parts of the segments' snapshots and undoable tokens.
  // Adds the step's rows to their history, so it comes after all that reads them as Recent.
  virtual void remember(const Recent& rows) = 0;
  virtual void convolve(Rows input, const Convolution& convolution, Rows output) = 0;
  // The gated delta rule, with each head's output normalised and gated.
  virtual void delta_rule(const DeltaNetConfig& config, const DeltaRuleInputs& inputs,
                          const RecurrentCache& cache, Rows output) = 0;

  // As `route`, but `table` names each token's experts, as `routing.used` uint32s. A pruned model
  // may name one twice, and it then counts twice.
  virtual void route_by_token(Rows logits, const Routing& routing, const Buffer& table,
                              const Buffer& choices, const Buffer& picks) = 0;

  // These treat each row alone, and need no step.
  virtual void norm(Rows input, const Buffer& weights, float epsilon, Rows output) = 0;
  // In place, about each row's mean.
  virtual void layer_norm(Rows rows, const Buffer& weights, const Buffer& biases,
                          float epsilon) = 0;
  // The halves of a norm over rows that are cut among workers. The first adds `factor` times the
  // sum of a row's squares to that row's `column` of `sums`. The second multiplies a row, in place,
  // by weights / √(mean square + epsilon).
  virtual void add_squares(Rows input, float factor, Rows sums, uint32_t column) = 0;
  virtual void norm_by(Rows rows, Rows mean_squares, uint32_t column, const Buffer& weights,
                       float epsilon) = 0;
  virtual void add(Rows addend, float factor, Rows sum) = 0;  // sum += factor * addend
  virtual void scale(Rows rows, float factor) = 0;
  virtual void silu(Rows rows, float factor) = 0;  // each x becomes SiLU(factor * x)
  virtual void gelu(
      Rows rows) = 0;  // each x becomes x times the chance of a normal variate below it
  virtual void project(Rows input, std::span<const Projection> projections) = 0;
  // A row of input is some groups, each as wide as the matrix. Each group is multiplied by its own
  // equal part of the matrix's rows, a multiple of kTileRows.
  virtual void project_groups(Rows input, const Matrix& matrix, Rows output) = 0;
  // RoPE in place. Heads are spread evenly over a row, and may have a gate after each.
  virtual void rotate(const Rotation& rotation, Rows heads) = 0;
  // Adds the network's result to `sum`, times the logistic of the row's `gate` if there is one.
  virtual void feed_forward(const FeedForward& weights, Rows input, const Buffer* gate,
                            Rows sum) = 0;
  // Writes `routing.used` ExpertChoices for each row, best first, and counts them in `picks`, a
  // uint64 for each expert. `bias`, if there is one, is a float for each expert. A row's choices
  // are distinct experts even if its logits are not finite.
  virtual void route(Rows logits, const Routing& routing, const Buffer* bias, const Buffer& choices,
                     const Buffer& picks) = 0;
  // Adds to `sum` the weighted results of those of each row's choices that the bank holds.
  virtual void run_experts(const ExpertBank& bank, Rows input, uint32_t used, const Buffer& choices,
                           Rows sum) = 0;
  virtual void shortlist(Rows logits, const Shortlists& lists) = 0;

  // These do the same with rows that are several streams side by side.
  // Copies the input into each stream.
  virtual void fill_streams(Rows input, Rows streams) = 0;
  // Normalises each of `count` streams apart, by weights for the whole row. It may be in place.
  virtual void norm_streams(Rows streams, uint32_t count, const Buffer& weights, float epsilon,
                            Rows output) = 0;
  // The output is the mean over the streams of their values times the logistic of their gates. In
  // `write_weights`, which may have no width, each x becomes 2 * logistic(x / streams).
  virtual void read_gated(Rows streams, Rows gates, Rows write_weights, Rows output) = 0;
  // The output is a weighted sum of the streams. `write_weights` may have no width.
  virtual void read_balanced(Rows streams, const StreamBalance& balance, Rows write_weights,
                             Rows output) = 0;
  // Each stream gains the update times its weight. If a matrix follows those weights, each stream
  // is first replaced by the sum of them all, weighted by its column.
  virtual void write_streams(Rows update, Rows weights, Rows streams) = 0;
  // With m the product of a stream's key and query, over the root of their width, the stream's
  // output is value * logistic(±√max(|m|, kLeastMatch)), with the sign of m, or of zero.
  virtual void weigh_by_match(Rows keys, Rows queries, Rows value, Rows output) = 0;

  // Operations that come together. A device may do them in fewer kernels, to the same bits.
  virtual void rotate_and_attend(const Rotation& of_queries, const Rotation& of_keys,
                                 const AttentionConfig& config, Rows queries, Rows keys,
                                 Rows values, const KvCache& cache, const Buffer* sinks,
                                 Rows output) {
    if (queries.count != 0) rotate(of_queries, queries);
    rotate(of_keys, keys);
    attend(config, queries, keys, values, cache, sinks, output);
  }
  virtual void convolve_and_recur(Rows input, const Convolution& convolution,
                                  const DeltaNetConfig& config, const DeltaRuleInputs& inputs,
                                  const RecurrentCache& cache, Rows output) {
    convolve(input, convolution, inputs.mixed);
    delta_rule(config, inputs, cache, output);
  }
  virtual void run_experts_and_shared(const ExpertBank& bank, const FeedForward& shared, Rows input,
                                      uint32_t used, const Buffer& choices, const Buffer* gate,
                                      Rows sum) {
    run_experts(bank, input, used, choices, sum);
    feed_forward(shared, input, gate, sum);
  }
};

}  // namespace shoal
