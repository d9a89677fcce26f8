#include "engine/runtime/mtp_head.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace shoal {
namespace {

// One sequence's run of drafts.
struct Chain {
  const Segment* segment;
  Draw* draw;             // that they follow
  SampleRequest request;  // that `token` answered, and so with its position
  Token token;
  bool broken = false;

  // With the model's own parameters and seed, a head that has the model's odds draws its token.
  void ask_for_next() {
    ++request.position;
    if (!request.params.penalizes()) return;
    request.recent.push_back(token);
    if (request.recent.size() > request.params.penalty_window) {
      request.recent.erase(request.recent.begin());
    }
  }
};

// The longest first, so that those still at work are always the first rows.
std::vector<Chain> chains_of(const Batch& batch, std::span<const SampleRequest> requests,
                             std::span<Draw> draws) {
  std::vector<Chain> chains;
  size_t end_row = 0;
  for (const Segment& segment : batch.segments) {
    end_row += segment.outputs;
    if (segment.drafts == 0) continue;
    size_t row = end_row - 1;
    while (draws[row].skipped) --row;
    if (!draws[row].error.empty()) continue;
    const SampleRequest& asked = requests[row];
    const SampleRequest request{
        .params = asked.params,
        .position = segment.end() - static_cast<uint32_t>(end_row - 1 - row),
        .recent = asked.recent,
        .all_logits = asked.all_logits};
    chains.push_back({&segment, &draws[row], request, draws[row].sample.token});
  }
  std::ranges::stable_sort(chains, std::greater(),
                           [](const Chain& chain) { return chain.segment->drafts; });
  return chains;
}

// The step that takes each chain's last token.
Batch step_of(std::span<const Chain> chains) {
  Batch step;
  for (const Chain& chain : chains) {
    step.tokens.push_back(chain.token);
    step.segments.push_back(
        {chain.segment->slot, chain.request.position, 1, 1, chain.segment->pages});
  }
  return step;
}

}  // namespace

MtpHead::MtpHead(Backend& backend, const ModelConfig& config, const Capacity& capacity,
                 const Weights& weights)
    : backend_(backend),
      config_(config),
      model_(weights),
      state_(allocate_state(backend, config.mtp_layer, capacity)),
      places_(mtp_history(capacity)),
      history_(places_.rows() * config.width) {}

void MtpHead::carry_out(const CacheCommand& command) {
  if (command.kind == CacheCommand::Kind::kCopyPage) {
    return shoal::carry_out(backend_, command, state_);
  }
  places_.each_copy(command, [&](uint64_t from, uint64_t to) {
    std::copy_n(kept_state(from), config_.width, kept_state(to));
  });
}

void MtpHead::follow(Forward& forward, const Batch& batch) {
  const Rows states = forward.residual();
  backend_.norm(states, *model_.output_norm, config_.epsilon, states);
  backend_.norm(states, *model_.mtp->state_norm, config_.epsilon, states);
  download(forward, states.count);

  std::vector<SequenceRows> sequences;
  std::vector<const float*> before;
  for (const Segment& segment : batch.segments) {
    sequences.push_back({segment, &states_[before.size() * config_.width], places_, history_.data(),
                         config_.width});
    for (uint32_t position = segment.position; position < segment.end(); ++position) {
      before.push_back(position == 0 ? nullptr : sequences.back().at(position - 1));
    }
  }
  pair(forward, [&](size_t row) { return before[row]; });
  for (const SequenceRows& sequence : sequences) sequence.keep(config_.width);
  forward.only_cache(layer());
}

void MtpHead::draft(Forward& forward, HeadSampler& sampler, const Batch& batch,
                    std::span<const SampleRequest> requests, std::span<Draw> draws) {
  const MtpWeights& head = *model_.mtp;
  std::vector<Chain> chains = chains_of(batch, requests, draws);
  for (uint32_t drafted = 0;; ++drafted) {
    std::erase_if(chains, [&](const Chain& chain) { return chain.segment->drafts == drafted; });
    if (chains.empty()) return;
    const Batch step = step_of(chains);
    forward.begin(step);
    // The first draft starts from the model's own state, and the others from the head's.
    if (drafted != 0) {
      backend_.norm(forward.normed(), *head.state_norm, config_.epsilon, forward.residual());
    }
    download(forward, drafted != 0 ? step.rows() : 0);
    pair(forward, [&](size_t row) {
      const Segment& segment = step.segments[row];
      return drafted != 0 ? &states_[row * config_.width]
                          : kept_state(places_.in_slot(segment.slot, segment.position - 1));
    });
    forward.layer(layer());
    forward.head(head.output_norm ? *head.output_norm : *model_.output_norm,
                 head.output ? head.output : model_.head(), step.rows());

    std::vector<SampleRequest> asked;
    for (Chain& chain : chains) {
      chain.ask_for_next();
      asked.push_back(chain.request);
    }
    std::vector<Draw> guesses = sampler.sample(forward, asked);
    for (size_t row = 0; Chain & chain : chains) {
      Draw& guess = guesses[row++];
      chain.broken |= !guess.error.empty();
      chain.token = guess.sample.token;
      if (!chain.broken) chain.draw->drafts.push_back(std::move(guess.sample));
    }
  }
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
  states_.resize(size_t{states} * config_.width);
  const Download parts[] = {
      {embeddings.buffer, std::as_writable_bytes(std::span(embeddings_))},
      {forward.residual().buffer, std::as_writable_bytes(std::span(states_))}};
  backend_.download_all(parts);
}

template <typename StateBefore>
void MtpHead::pair(const Forward& forward, StateBefore state_before) {
  const size_t width = config_.width;
  const Rows pairs{forward.scratch.pairs.get(), forward.rows, 2 * config_.width};
  pairs_.assign(2 * embeddings_.size(), 0);
  for (size_t row = 0; row < pairs.count; ++row) {
    float* second = std::copy_n(&embeddings_[row * width], width, &pairs_[2 * row * width]);
    if (const float* state = state_before(row)) std::copy_n(state, width, second);
  }
  backend_.upload(std::as_bytes(std::span(pairs_)), *pairs.buffer);
  backend_.project(pairs, {{{&model_.mtp->projection, forward.residual()}}});
}

}  // namespace shoal
