// Choosing a token from a row of logits. The choice is a pure function of the row and the
// request, so a replayed sequence draws the same tokens on any worker.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/gguf/metadata.h"
#include "engine/sampling/logit_bias.h"

namespace shoal {

// Applied in llama.cpp's order: bias, penalties, top-k, top-p, min-p, temperature.
struct SamplingParams {
  float temperature = 0.8F;  // zero is greedy
  uint32_t top_k = 40;       // zero keeps all
  float top_p = 0.95F;
  float min_p = 0.05F;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repeat_penalty = 1;
  uint32_t penalty_window = 64;  // how many of the sequence's last tokens the penalties see
  uint64_t seed = 0;
  LogitBiases logit_bias;

  bool penalizes() const {
    return presence_penalty != 0 || frequency_penalty != 0 || repeat_penalty != 1;
  }
  bool operator==(const SamplingParams&) const = default;
};

// The defaults above, under whatever the file's `general.sampling.*` keys say.
SamplingParams default_sampling(const gguf::Metadata& metadata);

// Throws an Error that names a value out of range.
void validate(const SamplingParams& params, uint32_t vocabulary);

// Bit `token % 64` of word `token / 64` allows a token. Tokens past its end are banned, but an
// empty mask allows all.
using TokenMask = std::vector<uint64_t>;

// What one output row of a step asks for.
struct SampleRequest {
  SamplingParams params;
  uint32_t position = 0;      // of the token to choose; with the seed, it fixes the draw
  std::vector<Token> recent;  // the penalty window; may be empty unless `params.penalizes()`
  bool logprobs = false;
  uint32_t top_logprobs = 0;
  bool all_logits = false;
  TokenMask allowed;           // applied before everything in `params`
  std::optional<Token> given;  // to score a text: the sample is of this token, whatever is drawn

  // What it leaves for a SamplingMemory to fill in, before a Sampler sees it.
  std::optional<uint32_t> bias_of_slot;  // its biases are those of this slot's last row
  bool recent_continues = false;  // `recent` is only the end of what its slot's rows have brought

  bool operator==(const SampleRequest&) const = default;
};

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

// Log-probabilities are the model's own, before the mask, bias, penalties and temperature.
struct Sample {
  Token token = 0;
  float logprob = 0;              // if `logprobs`
  std::vector<TokenLogprob> top;  // likeliest first
  std::vector<float> logits;      // if `all_logits`

  bool operator==(const Sample&) const = default;
};

// Owns only scratch space. One thread at a time may call.
class Sampler {
 public:
  // Throws an Error if the request is invalid, if it bans every token, or if a logit is not finite.
  // If the logits are of only some tokens, `names` says which, so that each has the luck that it
  // would have in the whole row. The request and the sample then know tokens by their places.
  Sample sample(std::span<const float> logits, const SampleRequest& request,
                std::span<const Token> names = {});

 private:
  void penalize(const SamplingParams& params, std::span<const Token> recent);

  std::vector<float> adjusted_;
  std::vector<uint32_t> occurrences_;  // by token; all zero between calls
  std::vector<TokenLogprob> candidates_;
};

}  // namespace shoal
