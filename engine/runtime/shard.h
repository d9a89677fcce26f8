#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/gguf/file.h"
#include "engine/model/share.h"
#include "engine/ops/batch.h"
#include "engine/runtime/partners.h"
#include "engine/runtime/table.h"
#include "engine/sampling/sampler.h"

namespace shoal {

class Backend;
struct Weights;

// How a running shard reaches the experts that other workers hold. Called on the shard's thread;
// any method may throw to abandon the step, and may call `Shard::run_experts`.
class ExpertExchange {
 public:
  virtual ~ExpertExchange() = default;

  // Sends each row to the hosts of its choices, without waiting. `inputs` has a row of the
  // model's width for each token, and `choices` has `experts_used` for each.
  virtual void dispatch(uint32_t layer, std::span<const float> inputs,
                        std::span<const ExpertChoice> choices) = 0;

  // Waits for the hosts of the last dispatch, and adds their rows to `sums` in a fixed order.
  virtual void collect(std::span<float> sums) = 0;

  // A chance to answer other workers' calls.
  virtual void between_layers() = 0;
};

// The other workers that a step needs.
struct Peers {
  ExpertExchange* experts = nullptr;  // unless the shard holds every expert of its layers
  Partners* partners = nullptr;       // if it holds a portion
};

// What came of one SampleRequest.
struct Draw {
  Sample sample;
  std::string error;     // why there is no sample, if there is none
  bool skipped = false;  // as it follows a guess that was not drawn
  std::vector<Sample>
      drafts;  // on a segment's last row that is drawn; new ones have logits if it does
};

// What a guesser did after a step.
struct GuesserWork {
  double seconds = 0;
  uint32_t new_guesses = 0;  // the most for one sequence
  // Whether it also ran its layer before the step's logits, which then had one more row.
  bool guessed_ahead = false;
};

// A share of a model, loaded on one device with its caches. Owns all its memory. Once built,
// it reads nothing but the rows of a table. The back end must outlive it. One thread at a time may
// call.
class Shard {
 public:
  // Told the bytes loaded so far and in all; may throw to stop the load.
  using Progress = std::function<void(uint64_t loaded, uint64_t total)>;

  // Told a step's draws while the guesser has more to add to them.
  using EarlyAnswer = std::function<void(std::span<const Draw>)>;

  // Fills `bytes` from that place in a part of the model's file; may throw to stop the load.
  using Read = std::function<void(uint32_t part, uint64_t offset, std::span<std::byte> bytes)>;

  // Reads only `slices_of(layout, share)`. Throws an Error for a bad share or too little memory.
  // `weights`, if given, are an earlier shard's of the same model and back end, or empty. They are
  // changed into this share's, reading only what they lack, and keep what was read if this throws.
  // Steps look the rows of `table_of` the share up in `table`, or else through a copy of `read`.
  Shard(Backend& backend, const Read& read, const ModelLayout& layout, const Share& share,
        const Capacity& capacity, const Progress& progress = {},
        std::shared_ptr<Weights> weights = nullptr, std::unique_ptr<Table> table = nullptr);
  // The same through the file's mapping, with no check of its bytes. A table keeps using it.
  Shard(Backend& backend, const gguf::File& file, const ModelLayout& layout, const Share& share,
        const Capacity& capacity, const Progress& progress = {},
        std::shared_ptr<Weights> weights = nullptr);
  ~Shard();

  // For a share that `has_draft_model`, before its first step. `small` is all of that model, on the
  // same back end, with `capacity_of_draft_model` of this shard's capacity.
  // Its pass over a prompt is long, so it calls `between_layers`, which may do as an
  // ExpertExchange's does.
  void draft_with(std::unique_ptr<Shard> small, std::function<void()> between_layers = {});

  // For a capacity with `borrow_from_rows`, and a `read` of the whole file that lasts as long as
  // this does. Long steps then call no host for a layer of which it holds no experts, and their
  // bits are not those of short steps.
  void borrow_experts(Read read, const ModelLayout& layout);

  const Capacity& capacity() const;
  uint32_t vocabulary() const;

  // Throws an Error for a batch that does not fit, as `run` would.
  void check(const Batch& batch) const;

  // Runs the owned layers. `input` is the previous stage's result, and empty for the first stage.
  // Returns what handover.h describes or, from the last stage, a row of logits for each
  // output, valid until the next `run`. A row's bits do not depend on the rest of the batch.
  // A portion's logits are those of its own tokens. A model that does not generate has its
  // summaries in their place, and in those of its draws. Throws an Error for a batch or an input
  // that does not fit.
  std::span<const float> run(const Batch& batch, std::span<const float> input, Peers peers = {});

  // The same for the last stage, but draws a token for each output, of which each has a request.
  // Only this makes the drafts that segments ask for. Calls `answer_early` once the batch's
  // `urgent_guesses` are made, if they are awaited and others are to follow.
  std::vector<Draw> sample(const Batch& batch, std::span<const float> input,
                           std::span<const SampleRequest> requests, Peers peers = {},
                           const EarlyAnswer& answer_early = {});
  // Of the last `sample`.
  GuesserWork guesser_work() const;

  // The same for a draft model, whose draws are guesses from the batch's `draft_vocabulary`.
  std::vector<Draw> guess(const Batch& batch, std::span<const SampleRequest> requests);

  // For a last stage, and a step that goes on from wrong guesses. Does only what later steps count
  // on, which takes no activations, no other worker, and no reading of weights.
  void pass_over(Batch batch);

  // Stateless. For each row, the weighted sum of those of its `experts_used` choices that this
  // shard holds, valid until the next `run_experts`. Throws an Error for what does not fit.
  std::span<const float> run_experts(uint32_t layer, std::span<const float> inputs,
                                     std::span<const ExpertChoice> choices);

  // How often the router of a layer that it runs has picked each expert here. Empty if it has no
  // router.
  std::vector<uint64_t> expert_picks(uint32_t layer) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal
