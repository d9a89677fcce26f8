#include "engine/runtime/head_sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "engine/base/error.h"

namespace shoal {
namespace {

// A shortlist's length is part of a GPU's graph, so it should seldom change.
constexpr uint32_t kShortestShortlist = 128;

// The tokens whose logits the request may adjust or report, in ascending order and each once. There
// is no list if they are too many for a shortlist, or if one is unknown, which is for the Sampler
// to say.
std::optional<std::vector<Token>> named_by(const SampleRequest& request, uint32_t vocabulary) {
  std::vector<Token> named;
  if (request.params.logit_bias.empty() && request.recent.empty() && !request.given) return named;
  std::vector<bool> is_named(vocabulary);
  const auto add = [&](Token token) {
    if (static_cast<uint32_t>(token) >= vocabulary) return false;
    if (!is_named[token]) named.push_back(token);
    is_named[token] = true;
    return named.size() < kLongestShortlist;
  };
  if (!std::ranges::all_of(request.params.logit_bias.entries(), add, &LogitBias::token) ||
      !std::ranges::all_of(request.recent, add) || (request.given && !add(*request.given))) {
    return std::nullopt;
  }
  std::ranges::sort(named);
  return named;
}

// What the request needs of its row. With no likeliest tokens, that is the whole row.
PooledLogits::Need need_of(const SampleRequest& request, uint32_t vocabulary) {
  const uint64_t kept = request.params.temperature == 0 ? 1 : request.params.top_k;
  if (kept == 0 || request.all_logits || !request.allowed.empty()) return {};
  std::optional<std::vector<Token>> named = named_by(request, vocabulary);
  if (!named) return {};
  // Each named token may fall out of the top k. With one to spare, top-k still cuts.
  const uint64_t length = std::max<uint64_t>(kept + named->size() + 1, request.top_logprobs);
  if (length > std::min(kLongestShortlist, vocabulary)) return {};
  return {static_cast<uint32_t>(length), std::move(*named),
          request.logprobs || request.top_logprobs != 0};
}

template <typename SampleRow>
std::vector<Draw> draw_each(size_t rows, std::span<const Token> guesses, SampleRow sample_row) {
  std::vector<Draw> draws(rows);
  for (size_t row = 0; row < rows; ++row) {
    if (!guesses.empty() && guesses[row] != HeadSampler::kNoGuess) {
      const Draw& last = draws[row - 1];
      draws[row].skipped = last.skipped || !last.error.empty() || last.sample.token != guesses[row];
      if (draws[row].skipped) continue;
    }
    try {
      draws[row].sample = sample_row(row);
    } catch (const Error& error) {
      draws[row].error = error.what();
    }
  }
  return draws;
}

}  // namespace

std::vector<Token> guesses_in(const Batch& batch) {
  std::vector<Token> guesses;
  size_t end = 0;
  for (const Segment& segment : batch.segments) {
    end += segment.length;
    for (uint32_t back = segment.outputs; back != 0; --back) {
      const bool guessed = back < segment.outputs && back <= segment.undoable;
      guesses.push_back(guessed ? batch.tokens[end - back] : HeadSampler::kNoGuess);
    }
  }
  return guesses;
}

std::vector<Draw> HeadSampler::sample(Backend& backend, const Scratch& scratch, uint32_t vocabulary,
                                      std::span<const SampleRequest> requests,
                                      std::span<const Token> guesses) {
  // Cheap downloads wait their turn, and go to one row that stays in the processor's cache.
  const bool at_once = backend.downloads_are_costly();
  room_.resize(std::max(room_.size(), (at_once ? requests.size() : 1) * vocabulary));
  const auto whole_row = [&](size_t row) {
    return std::span(room_).subspan(at_once ? row * vocabulary : 0, vocabulary);
  };
  const auto download_of = [&](size_t row) {
    return Download{scratch.logits.get(), std::as_writable_bytes(whole_row(row)),
                    row * vocabulary * sizeof(float)};
  };
  std::vector<Download> parts;
  std::vector<bool> whole(requests.size(), true);
  uint32_t length = 0;
  for (size_t row = 0; at_once && row < requests.size(); ++row) {
    const uint32_t needed = need_of(requests[row], vocabulary).likeliest;
    length = std::max(length, needed);
    whole[row] = needed == 0;
    if (whole[row]) parts.push_back(download_of(row));
  }
  if (length != 0) {
    length = std::min(std::max(std::bit_ceil(length), kShortestShortlist), vocabulary);
    ask_for_shortlists(backend, scratch, vocabulary, requests, length, parts);
  }
  backend.download_all(parts);

  return draw_each(requests.size(), guesses, [&](size_t row) {
    if (!at_once) backend.download_all({{download_of(row)}});
    if (whole[row]) return sampler_.sample(whole_row(row), requests[row]);
    return sample_shortlist({&entries_[row * 2 * length], size_t{2} * length}, sums_[row],
                            requests[row]);
  });
}

std::vector<Draw> HeadSampler::sample(const Forward& forward,
                                      std::span<const SampleRequest> requests,
                                      std::span<const Token> guesses) {
  const uint32_t vocabulary = forward.vocabulary;
  if (forward.peers.partners == nullptr) {
    return sample(forward.backend, forward.scratch, vocabulary, requests, guesses);
  }
  if (requests.empty()) return {};
  std::vector<PooledLogits::Need> needs;
  for (const SampleRequest& request : requests) needs.push_back(need_of(request, vocabulary));
  pooled_.exchange(forward, needs);
  return draw_each(requests.size(), guesses, [&](size_t row) {
    if (needs[row].likeliest == 0) return sampler_.sample(pooled_.whole_row(row), requests[row]);
    float sum = 0;
    const std::span<TokenLogit> entries = pooled_.shortlist(row, sum);
    return sample_shortlist(entries, sum, requests[row]);
  });
}

void HeadSampler::ask_for_shortlists(Backend& backend, const Scratch& scratch, uint32_t vocabulary,
                                     std::span<const SampleRequest> requests, uint32_t length,
                                     std::vector<Download>& parts) {
  named_.clear();
  for (const SampleRequest& request : requests) {
    std::vector<Token> named = need_of(request, vocabulary).named;
    named.resize(length);  // one more token on a list does no harm
    named_.insert(named_.end(), named.begin(), named.end());
  }
  backend.upload(std::as_bytes(std::span(named_)), *scratch.named_tokens);
  const Shortlists lists{length, scratch.named_tokens.get(), scratch.shortlists.get(),
                         scratch.shortlist_sums.get()};
  backend.shortlist({scratch.logits.get(), static_cast<uint32_t>(requests.size()), vocabulary},
                    lists);
  entries_.resize(2 * named_.size());
  sums_.resize(requests.size());
  parts.push_back({lists.entries, std::as_writable_bytes(std::span(entries_))});
  parts.push_back({lists.sums, std::as_writable_bytes(std::span(sums_))});
}

// The Sampler takes the list for a small vocabulary. Tokens keep their order, and so ties do too.
Sample HeadSampler::sample_shortlist(std::span<TokenLogit> entries, float sum,
                                     SampleRequest request) {
  std::ranges::sort(entries, {}, &TokenLogit::token);
  entries =
      entries.first(entries.size() - std::ranges::unique(entries, {}, &TokenLogit::token).size());
  listed_.clear();
  logits_.clear();
  for (const TokenLogit& entry : entries) {
    listed_.push_back(entry.token);
    logits_.push_back(entry.logit);
  }
  if (std::isnan(sum)) logits_[0] = sum;
  const auto place_of = [&](Token token) {
    return static_cast<Token>(std::ranges::lower_bound(entries, token, {}, &TokenLogit::token) -
                              entries.begin());
  };
  std::vector<LogitBias> biases;
  for (const LogitBias& entry : request.params.logit_bias.entries()) {
    biases.push_back({place_of(entry.token), entry.bias});
  }
  request.params.logit_bias = std::move(biases);
  for (Token& token : request.recent) token = place_of(token);
  if (request.given) request.given = place_of(*request.given);
  Sample sample = sampler_.sample(logits_, request, listed_);

  const float largest = std::ranges::max(logits_);
  const auto restore = [&](Token& token, float& logprob) {
    if (request.logprobs || request.top_logprobs != 0) {
      logprob = logits_[token] - largest - std::log(sum);
    }
    token = entries[token].token;
  };
  restore(sample.token, sample.logprob);
  for (TokenLogprob& each : sample.top) restore(each.token, each.logprob);
  return sample;
}

}  // namespace shoal
