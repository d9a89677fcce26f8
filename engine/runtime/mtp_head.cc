#include "engine/runtime/mtp_head.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace shoal {
namespace {

// The step that takes each chain's token of this index. A guess that stands needs no logits, but
// the head must still pass through it to have the state for the next.
Batch step_of(std::span<const Chain> chains, uint32_t index) {
  Batch step;
  for (const Chain& chain : chains) {
    step.tokens.push_back(chain.token(std::min(index, chain.guesses())));
    step.segments.push_back({.slot = chain.segment->slot,
                             .position = chain.position + index,
                             .length = 1,
                             .outputs = !chain.broken && chain.guesses() == index ? 1U : 0U,
                             .pages = chain.segment->pages});
  }
  return step;
}

}  // namespace

MtpHead::MtpHead(Backend& backend, const ModelConfig& config, const Capacity& capacity,
                 const Weights& weights)
    : backend_(backend),
      config_(config),
      model_(weights),
      state_(allocate_state(backend, config.mtp_layer, capacity_of_mtp_layer(capacity))),
      places_(mtp_history(capacity)),
      history_(places_.rows() * width_) {}

void MtpHead::carry_out(const CacheCommand& command) {
  shoal::carry_out(backend_, command, state_);
  if (command.kind == CacheCommand::Kind::kCopyPage) return;
  places_.each_copy(command, [&](uint64_t from, uint64_t to) {
    std::copy_n(kept_state(from), width_, kept_state(to));
  });
}

void MtpHead::follow(Forward& forward, const Batch& batch) {
  enter(forward, batch);
  forward.only_cache(layer());
}

void MtpHead::follow_in_full(Forward& forward, const Batch& batch) {
  enter(forward, batch);
  forward.layer(layer());
}

void MtpHead::enter(Forward& forward, const Batch& batch) {
  make_states(forward, model_.exit);
  download(forward, forward.rows);

  std::vector<SequenceRows> sequences;
  std::vector<const float*> before;
  for (const Segment& segment : batch.segments) {
    sequences.push_back(
        {segment, &states_[before.size() * width_], places_, history_.data(), width_});
    // A sequence that goes on from reused pages alone has no state before them. One row of the
    // head's cache is then the poorer, which costs less than computing the prompt again.
    const bool has_state =
        segment.position != 0 && (!segment.first_in_slot || places_.snapshots != 0);
    before.push_back(has_state ? sequences.back().at(segment.position - 1) : nullptr);
    for (uint32_t position = segment.position; position + 1 < segment.end(); ++position) {
      before.push_back(sequences.back().at(position));
    }
  }
  pair(forward, [&](size_t row) { return before[row]; });
  for (const SequenceRows& sequence : sequences) sequence.keep(width_);
}

void MtpHead::draft(Forward& forward, HeadSampler& sampler, std::span<Chain> chains,
                    const std::function<void()>& before_pass) {
  const MtpWeights& head = *model_.mtp;
  for (uint32_t index = 0; !std::ranges::all_of(chains, &Chain::is_complete); ++index) {
    before_pass();
    // The longest are first, so those still at work keep their rows.
    while (chains.back().segment->drafts == index) chains = chains.first(chains.size() - 1);
    const Batch step = step_of(chains, index);
    pass(forward, step, /*is_first=*/index == 0);
    if (step.outputs() == 0) continue;
    forward.head(exit(), head.output ? head.output : model_.head(), step.outputs());

    std::vector<Chain*> drawing;
    std::vector<SampleRequest> requests;
    for (size_t row = 0; row < chains.size(); ++row) {
      if (step.segments[row].outputs == 0) continue;
      drawing.push_back(&chains[row]);
      requests.push_back(chains[row].next_request(forward.vocabulary));
    }
    for (size_t row = 0; Draw & guess : sampler.sample(forward, requests)) {
      drawing[row++]->add(std::move(guess));
    }
  }
}

MtpHead::DrawAndGuess MtpHead::guess_ahead(Forward& forward, HeadSampler& sampler,
                                           const Batch& batch, const SampleRequest& request,
                                           Token assumed) {
  const Buffer& both = *forward.scratch.last_states;
  forward.read(model_.exit, forward.residual(), {&both, 1, config_.width});
  follow(forward, batch);

  const auto start = std::chrono::steady_clock::now();
  const Segment& segment = batch.segments.front();
  Draw as_assumed{.sample = {.token = assumed}};
  const Chain chain{&segment, &request, &as_assumed, segment.end()};
  const Batch step = step_of({&chain, 1}, 0);
  pass(forward, step, /*is_first=*/true);
  forward.read(exit(), forward.residual(), forward.normed());
  const uint64_t row_bytes = sizeof(float) * config_.width;
  backend_.copy(*forward.normed().buffer, 0, both, row_bytes, row_bytes);
  backend_.finish();
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;

  forward.logits_of({&both, 2, config_.width}, model_.head());
  const SampleRequest requests[] = {request, chain.next_request(forward.vocabulary)};
  const Token guesses[] = {HeadSampler::kNoGuess, assumed};
  std::vector<Draw> draws = sampler.sample(forward, requests, guesses);
  return {std::move(draws[0]), std::move(draws[1]), spent.count()};
}

void MtpHead::pass(Forward& forward, const Batch& step, bool is_first) {
  forward.begin(step);
  if (!is_first) make_states(forward, exit());
  download(forward, is_first ? 0 : step.rows());
  pair(forward, [&](size_t row) {
    const Segment& segment = step.segments[row];
    return is_first ? kept_state(places_.in_slot(segment.slot, segment.position - 1))
                    : &states_[row * width_];
  });
  forward.layer(layer());
}

void MtpHead::make_states(Forward& forward, const ReaderWeights& exit) const {
  const Streams& streams = config_.mtp_streams;
  const Buffer& norm = *model_.mtp->state_norm;
  Rows states = forward.residual();
  if (streams.count == 1) {
    forward.read(exit, states, forward.normed());
    states = forward.normed();
  }
  forward.streams = streams;
  if (streams.mixing == Streams::Mixing::kGated) {
    backend_.norm_streams(states, streams.count, norm, config_.epsilon, states);
  } else {
    backend_.norm(stream_by_stream(states), norm, config_.epsilon,
                  stream_by_stream(forward.residual()));
  }
}

Rows MtpHead::stream_by_stream(Rows states) const {
  return {states.buffer, states.count * config_.mtp_streams.count, config_.width};
}

const ReaderWeights& MtpHead::exit() const {
  return model_.mtp->exit.norm ? model_.mtp->exit : model_.exit;
}

HeldLayer MtpHead::layer() const {
  const MtpWeights& head = *model_.mtp;
  return {config_.layers(), config_.mtp_layer, head.layer, state_,
          head.experts ? &*head.experts : nullptr};
}

void MtpHead::download(const Forward& forward, uint32_t states) {
  const Rows embeddings = forward.normed();
  const MtpWeights& head = *model_.mtp;
  forward.embed(head.embedding ? head.embedding : model_.embedding, embeddings);
  backend_.norm(embeddings, *head.embedding_norm, config_.epsilon, embeddings);
  embeddings_.resize(size_t{embeddings.count} * config_.width);
  states_.resize(size_t{states} * width_);
  const Download parts[] = {
      {embeddings.buffer, std::as_writable_bytes(std::span(embeddings_))},
      {forward.residual().buffer, std::as_writable_bytes(std::span(states_))}};
  backend_.download_all(parts);
}

template <typename StateBefore>
void MtpHead::pair(const Forward& forward, StateBefore state_before) {
  const size_t width = config_.width;
  const Rows input = stream_by_stream(forward.residual());
  const Rows pairs{forward.scratch.pairs.get(), input.count, 2 * config_.width};
  pairs_.assign(size_t{pairs.count} * pairs.width, 0);
  float* next = pairs_.data();
  for (size_t row = 0; row < forward.rows; ++row) {
    const float* state = state_before(row);
    for (size_t first = 0; first < width_; first += width, next += 2 * width) {
      std::copy_n(&embeddings_[row * width], width, next);
      if (state != nullptr) std::copy_n(state + first, width, next + width);
    }
  }
  backend_.upload(std::as_bytes(std::span(pairs_)), *pairs.buffer);
  backend_.project(pairs, {{{&model_.mtp->projection, input}}});
}

}  // namespace shoal
