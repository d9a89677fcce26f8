#include "engine/runtime/shard.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <optional>
#include <utility>
#include <variant>

#include "engine/base/error.h"
#include "engine/model/footprint.h"
#include "engine/runtime/draft_model.h"
#include "engine/runtime/forward.h"
#include "engine/runtime/handover.h"
#include "engine/runtime/head_sampler.h"
#include "engine/runtime/lookahead.h"
#include "engine/runtime/mtp_head.h"
#include "engine/runtime/overlap.h"
#include "engine/runtime/plain_table.h"
#include "engine/runtime/summaries.h"

namespace shoal {
namespace {

std::vector<Draw> as_draws(std::span<const float> summaries, size_t width) {
  std::vector<Draw> draws(summaries.size() / width);
  for (Draw& draw : draws) {
    const std::span<const float> row =
        std::exchange(summaries, summaries.subspan(width)).first(width);
    if (std::ranges::all_of(row, [](float value) { return std::isfinite(value); })) {
      draw.sample.logits.assign(row.begin(), row.end());
    } else {
      draw.error = "the model produced a NaN or an infinity";
    }
  }
  return draws;
}

// Gives back the file's pages as it goes, so that no weight is resident twice.
Shard::Read reader_of(const gguf::File& file) {
  return [&file](uint32_t part, uint64_t offset, std::span<std::byte> bytes) {
    const MappedFile& mapping = file.parts()[part].mapping;
    const std::span<const std::byte> stored = mapping.bytes().subspan(offset, bytes.size());
    std::ranges::copy(stored, bytes.begin());
    mapping.release(stored);
  };
}

}  // namespace

class Shard::Impl {
 public:
  Impl(Backend& backend, const Read& read, const ModelLayout& layout, const Share& share,
       const Capacity& capacity, const Progress& progress, std::shared_ptr<Weights> weights,
       std::unique_ptr<Table> table)
      : backend_(backend),
        config_(layout.config),
        share_(share),
        capacity_(capacity),
        weights_owner_(weights ? std::move(weights) : std::make_shared<Weights>()),
        table_(std::move(table)) {
    weights_.keep_only(share, capacity.mtp);
    backend.reserve_workspace(workspace_bytes(config_, capacity));
    scratch_.each(config_, capacity, share.has_head(config_),
                  [&](auto& buffer, uint64_t bytes) { buffer = backend.allocate(bytes); });
    for (uint32_t layer = share.first_layer; layer < share.layers_run().end; ++layer) {
      const std::span<const Block> blocks = share.blocks_run(layer, config_.trunk[layer]);
      blocks_[layer].assign(blocks.begin(), blocks.end());
      states_[layer] = allocate_state(backend, blocks_[layer], capacity);
    }
    if (capacity.mtp && share.has_head(config_)) mtp_.emplace(backend, config_, capacity, weights_);
    load_weights(backend, read, layout, share, capacity.mtp, progress, weights_);
    rotaries_ = rotaries_of(config_, weights_.rope_divisors);
    const TensorSlice rows = table_of(layout, share);
    if (rows && !table_) table_ = std::make_unique<PlainTable>(read, rows);
    for (const auto& [index, blocks] : blocks_) {
      if (const auto* ngrams = std::get_if<Ngrams>(&blocks.front().body)) {
        ngrams_.emplace(*ngrams, table_.get(), rows.type, capacity);
      }
    }
    backend.finish();
  }

  void draft_with(std::unique_ptr<Shard> small) { draft_model_.emplace(std::move(small)); }
  void borrow_experts(Read read, const ModelLayout& layout) {
    invariant(capacity_.borrow_from_rows != 0, "the plan has memory for borrowed experts");
    borrowed_.emplace(backend_, std::move(read), layout, share_, capacity_.borrow_from_rows);
  }
  void call_in_long_steps(std::function<void()> call) { between_layers_ = std::move(call); }

  const Capacity& capacity() const { return capacity_; }
  uint32_t vocabulary() const { return config_.vocabulary; }
  void check(const Batch& batch) const {
    validate(batch, capacity_, config_.vocabulary);
    if (!config_.generates()) check_texts(config_, batch);
  }

  std::span<const float> run(const Batch& batch, std::span<const float> input, Peers peers) {
    check(batch);
    const RelayGuard guard(backend_);
    Forward forward = run_layers(batch, input, peers);
    if (!share_.has_head(config_)) {
      return hand_over(forward, config_.lent_across(share_.end_layer, share_.end_block), result_);
    }
    if (!config_.generates()) return summarise(forward, weights_, batch, result_);
    make_logits(forward, batch);
    return download(*scratch_.logits, size_t{batch.outputs()} * weights_.head().shape.rows,
                    result_);
  }

  std::vector<Draw> sample(const Batch& batch, std::span<const float> input,
                           std::span<const SampleRequest> requests, Peers peers,
                           const EarlyAnswer& answer_early) {
    invariant(share_.has_head(config_) && requests.size() == batch.outputs(),
              "only the last stage samples, with a request for each output");
    if (!config_.generates()) return as_draws(run(batch, input, peers), config_.summary_width());
    check(batch);
    guesser_work_ = {};
    if (lookahead_.dooms(batch)) {
      pass_over(batch);
      return std::vector<Draw>(requests.size(), {.skipped = true});
    }
    const RelayGuard guard(backend_);
    Forward forward = run_layers(batch, input, peers);
    std::vector<Draw> draws;
    Draw guess{.skipped = true};
    if (const std::optional<Token> assumed = token_to_guess_past(batch)) {
      MtpHead::DrawAndGuess both =
          mtp_->guess_ahead(forward, sampler_, batch, requests[0], *assumed);
      draws.push_back(std::move(both.draw));
      guess = std::move(both.guess);
      guesser_work_ = {.seconds = both.seconds, .guessed_ahead = true};
    } else {
      make_logits(forward, batch);
      draws = sampler_.sample(forward, requests, guesses_in(batch));
    }

    std::vector<Chain> chains = lookahead_.note_draws(batch, requests, draws);
    if (!guess.skipped) chains[0].add(std::move(guess));
    bool is_awaited =
        answer_early && batch.urgent_guesses && chains.size() == 1 && chains[0].begins_run;
    const auto answer_when_due = [&] {
      if (!is_awaited || chains[0].guesses() < batch.urgent_guesses) return;
      is_awaited = false;
      answer_early(draws);
    };
    if (mtp_ || draft_model_) extend(chains, forward, batch, answer_when_due);
    backend_.call_relays();  // of a step that has downloaded nothing
    lookahead_.note_guesses(chains);
    return draws;
  }

  GuesserWork guesser_work() const { return guesser_work_; }

  std::vector<Draw> guess(const Batch& batch, std::span<const SampleRequest> requests) {
    check(batch);
    Forward forward = run_layers(batch, {}, {});
    forward.vocabulary = draft_vocabulary(batch);
    make_logits(forward, batch);
    return sampler_.sample(forward, requests);
  }

  // Even a doomed segment settles the tokens before it, which a recurrent state must take in.
  void pass_over(Batch batch) {
    for (Segment& segment : batch.segments) {
      if (segment.undoable < segment.length || !segment.snapshots.empty()) {
        fail("a step that follows a wrong guess cannot keep the state of its own tokens");
      }
      segment.outputs = segment.drafts = 0;
    }
    check(batch);
    const Forward forward = begin(batch, {});
    for (const auto& [index, state] : states_) forward.only_settle(held_layer(index));
    backend_.finish();
    if (draft_model_) draft_model_->pass_over(batch);
  }

  std::span<const float> run_experts(uint32_t layer, std::span<const float> inputs,
                                     std::span<const ExpertChoice> choices) {
    const ExpertBank* bank = weights_.bank(layer);
    if (bank == nullptr || share_.portion) fail("this worker hosts no experts of layer ", layer);
    const size_t rows = inputs.size() / config_.width;
    if (rows == 0 || rows > capacity_.step_tokens || inputs.size() != rows * config_.width ||
        choices.size() != rows * config_.moe.experts_used) {
      fail("an expert call has ", inputs.size(), " activations and ", choices.size(),
           " choices, which are not 1 to ", capacity_.step_tokens, " whole rows");
    }
    for (const ExpertChoice& choice : choices) {
      if (choice.expert >= config_.moe.experts) fail("there is no expert ", choice.expert);
    }

    const auto view = [&](const auto& buffer) {
      return Rows{buffer.get(), static_cast<uint32_t>(rows), config_.width};
    };
    guest_result_.assign(inputs.size(), 0);
    // A step may be under way, but the last call was done with these when it returned.
    backend_.upload_beside(std::as_bytes(std::span(guest_result_)), *scratch_.guest_sums);
    backend_.upload_beside(std::as_bytes(inputs), *scratch_.guest_inputs);
    backend_.upload_beside(std::as_bytes(choices), *scratch_.guest_choices);
    backend_.run_experts(*bank, view(scratch_.guest_inputs), config_.moe.experts_used,
                         *scratch_.guest_choices, view(scratch_.guest_sums));
    return download(*scratch_.guest_sums, inputs.size(), guest_result_);
  }

  std::vector<uint64_t> expert_picks(uint32_t layer) const {
    if (!states_.contains(layer)) fail("this worker does not own layer ", layer);
    std::vector<uint64_t> picks(config_.experts_in(layer));
    for (const BlockState& block : states_.at(layer)) {
      if (!block.expert_picks) continue;
      backend_.download(*block.expert_picks, std::as_writable_bytes(std::span(picks)));
    }
    return picks;
  }

 private:
  // The guess that the MTP head may take to be right, if the batch lets it guess ahead.
  std::optional<Token> token_to_guess_past(const Batch& batch) const {
    const bool allowed = batch.guesses_ahead && batch.rows() == 1 && batch.outputs() == 1 &&
                         batch.segments[0].drafts == 1;
    const bool able = mtp_ && mtp_->can_guess_ahead() && capacity_.step_outputs > 1;
    return allowed && able ? lookahead_.lone_guess_after(batch) : std::nullopt;
  }

  void extend(std::span<Chain> chains, Forward& forward, const Batch& batch,
              const std::function<void()>& before_pass) {
    GuesserWork& work = guesser_work_;
    for (const Chain& chain : chains) {
      if (chain.is_complete()) continue;
      work.new_guesses = std::max(work.new_guesses, chain.segment->drafts - chain.guesses());
    }
    const auto start = std::chrono::steady_clock::now();
    forward.vocabulary = draft_vocabulary(batch);
    if (mtp_) mtp_->draft(forward, sampler_, chains, before_pass);
    if (draft_model_) draft_model_->draft(batch, chains, forward.vocabulary, before_pass);
    work.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  uint32_t draft_vocabulary(const Batch& batch) const {
    return batch.draft_vocabulary != 0 ? batch.draft_vocabulary : config_.vocabulary;
  }

  // Names a checked batch to the device, and carries out its commands.
  Forward begin(const Batch& batch, Peers peers) {
    Forward forward{backend_,
                    config_,
                    rotaries_,
                    scratch_,
                    peers,
                    host_buffers_,
                    borrowed_ ? &*borrowed_ : nullptr,
                    ngrams_ ? &*ngrams_ : nullptr};
    forward.begin(batch);
    for (const CacheCommand& command : batch.commands) {
      for (const auto& [index, state] : states_) carry_out(backend_, command, state);
      if (ngrams_) ngrams_->carry_out(command);
      if (mtp_) mtp_->carry_out(command);
    }
    return forward;
  }

  // Gives the device a checked step's layers, which it may not yet have begun.
  Forward run_layers(const Batch& batch, std::span<const float> input, Peers peers) {
    if (!share_.owns_layers()) fail("a step reached a worker that only hosts experts");
    invariant(share_.portion.has_value() == (peers.partners != nullptr),
              "a portion, and nothing else, runs with partners");
    const Picking lent = config_.lent_across(share_.first_layer, share_.first_block);
    if (input.size() != (share_.embeds() ? 0 : handover_size(config_, lent, batch.rows()))) {
      fail("a step of ", batch.rows(), " tokens brought ", input.size(), " activations to layer ",
           share_.first_layer);
    }

    Forward forward = begin(batch, peers);
    if (ngrams_) ngrams_->begin(batch);
    if (share_.embeds()) {
      forward.enter(weights_.embedding);
      if (config_.is_encoder) enter_encoder(forward, weights_, batch);
    } else {
      take_over(forward, batch, lent, input);
    }
    for (uint32_t index = run_overlapped(forward, batch); index < share_.layers_run().end;
         ++index) {
      const HeldLayer layer = held_layer(index);
      if (needs_only_outputs(index, batch)) {
        run_for_outputs(forward, layer, batch);
      } else {
        const uint32_t first = share_.blocks_run(index).first;
        for (uint32_t at = 0; at < layer.size(); ++at) {
          forward.block_for(layer[at], share_.rows_run(index, first + at, batch));
        }
      }
      if (peers.experts != nullptr) peers.experts->between_layers();
      if (between_layers_ && batch.rows() > capacity_.draft_tokens) between_layers_();
    }
    return forward;
  }

  void make_logits(Forward& forward, const Batch& batch) {
    if (batch.outputs() != 0) forward.head(weights_.exit, weights_.head(), batch.outputs());
    if (mtp_) mtp_->follow(forward, batch);
  }

  // Runs the layers whose exchanges are worth hiding, if any. Returns the first that is left.
  uint32_t run_overlapped(Forward& forward, const Batch& batch) {
    uint32_t index = share_.first_layer;
    const Partners* partners = forward.peers.partners;
    if (partners == nullptr || !partners->overlaps(batch.rows())) return index;
    const std::optional<Halves> halves = halve(batch);
    if (!halves) return index;
    Overlap overlap(forward, *halves);
    for (; index < share_.end_layer && !needs_only_outputs(index, batch); ++index) {
      overlap.layer(held_layer(index));
    }
    overlap.join(batch);
    return index;
  }

  void run_for_outputs(Forward& forward, const HeldLayer& layer, const Batch& batch) {
    // Making the outputs' keys and values twice pays while they are few.
    const bool attends_later = batch.outputs() == 0 || can_repeat_rows(layer.blocks);
    attends_later ? forward.only_cache(layer) : forward.block_for(layer[0], {0, batch.rows()});
    if (batch.outputs() == 0) return;
    outputs_ = outputs_of(batch);
    forward.narrow(outputs_);
    for (size_t at = attends_later ? 0 : 1; at < layer.size(); ++at) {
      forward.block_for(layer[at], {0, forward.rows});
    }
  }

  // Unless an MTP head reads them all, the last layer's results matter only where logits follow.
  bool needs_only_outputs(uint32_t layer, const Batch& batch) const {
    return layer + 1 == config_.layers() && can_only_cache(config_.trunk[layer]) && !mtp_ &&
           batch.is_mostly_prompts();
  }

  HeldLayer held_layer(uint32_t index) const {
    return {index, blocks_.at(index), share_.blocks_run(index, weights_.layers.at(index)),
            states_.at(index), weights_.bank(index)};
  }

  std::span<const float> download(const Buffer& from, size_t count, std::vector<float>& to) {
    to.resize(std::max(to.size(), count));
    const std::span<float> values(to.data(), count);
    backend_.download(from, std::as_writable_bytes(values));
    return values;
  }

  Backend& backend_;
  ModelConfig config_;
  Share share_;
  Capacity capacity_;
  std::vector<Rotary> rotaries_;
  Scratch scratch_;
  std::map<uint32_t, Layer> blocks_;  // that it runs, by layer
  std::map<uint32_t, LayerState> states_;
  std::shared_ptr<Weights> weights_owner_;
  Weights& weights_ = *weights_owner_;
  std::unique_ptr<Table> table_;
  std::optional<BorrowedExperts> borrowed_;
  std::optional<NgramLookup> ngrams_;
  std::optional<MtpHead> mtp_;
  std::optional<DraftModel> draft_model_;
  std::function<void()> between_layers_;  // if this is a draft model
  Lookahead lookahead_{capacity_.slots};
  GuesserWork guesser_work_;
  Batch outputs_;  // of the step under way, for the back end to refer to
  HostBuffers host_buffers_;
  std::vector<float> result_, guest_result_;
  HeadSampler sampler_{result_};
};

Shard::Shard(Backend& backend, const Read& read, const ModelLayout& layout, const Share& share,
             const Capacity& capacity, const Progress& progress, std::shared_ptr<Weights> weights,
             std::unique_ptr<Table> table) {
  validate(layout.config, share, capacity);
  impl_ = std::make_unique<Impl>(backend, read, layout_for(layout, share), share, capacity,
                                 progress, std::move(weights), std::move(table));
}

Shard::Shard(Backend& backend, const gguf::File& file, const ModelLayout& layout,
             const Share& share, const Capacity& capacity, const Progress& progress,
             std::shared_ptr<Weights> weights)
    : Shard(backend, reader_of(file), layout, share, capacity, progress, std::move(weights)) {}

Shard::~Shard() = default;

void Shard::draft_with(std::unique_ptr<Shard> small, std::function<void()> between_layers) {
  small->impl_->call_in_long_steps(std::move(between_layers));
  impl_->draft_with(std::move(small));
}

void Shard::borrow_experts(Read read, const ModelLayout& layout) {
  impl_->borrow_experts(std::move(read), layout);
}

const Capacity& Shard::capacity() const { return impl_->capacity(); }

uint32_t Shard::vocabulary() const { return impl_->vocabulary(); }

void Shard::check(const Batch& batch) const { impl_->check(batch); }

std::span<const float> Shard::run(const Batch& batch, std::span<const float> input, Peers peers) {
  return impl_->run(batch, input, peers);
}

std::vector<Draw> Shard::sample(const Batch& batch, std::span<const float> input,
                                std::span<const SampleRequest> requests, Peers peers,
                                const EarlyAnswer& answer_early) {
  return impl_->sample(batch, input, requests, peers, answer_early);
}

GuesserWork Shard::guesser_work() const { return impl_->guesser_work(); }

std::vector<Draw> Shard::guess(const Batch& batch, std::span<const SampleRequest> requests) {
  return impl_->guess(batch, requests);
}

void Shard::pass_over(Batch batch) { impl_->pass_over(std::move(batch)); }

std::span<const float> Shard::run_experts(uint32_t layer, std::span<const float> inputs,
                                          std::span<const ExpertChoice> choices) {
  return impl_->run_experts(layer, inputs, choices);
}

std::vector<uint64_t> Shard::expert_picks(uint32_t layer) const {
  return impl_->expert_picks(layer);
}

}  // namespace shoal
