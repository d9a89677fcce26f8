// What the gateway asks of the cluster, in tokens.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/scheduler/constraint.h"
#include "engine/sampling/sampler.h"

namespace shoal {

using RequestId = uint64_t;

// Where a message begins in a prompt, and so where a later prompt may part from it.
struct Boundary {
  uint32_t position = 0;
  bool landmark = false;  // one is expected to

  bool operator==(const Boundary&) const = default;
};

struct GenerationRequest {
  std::vector<Token> prompt;  // not empty, and shorter than the context
  SamplingParams sampling;
  uint32_t max_tokens = UINT32_MAX;  // the context caps it too; 0 only computes the prompt
  std::vector<Token> end_tokens;     // sampling one of these ends the request
  bool logprobs = false;
  uint32_t top_logprobs = 0;
  bool all_logits = false;
  bool progress = false;                         // report each chunk of the prompt but the last
  std::shared_ptr<const Constraint> constraint;  // null for none
  // To score a text. Each token of the prompt from this position on yields a sample, as its last
  // one always does. They come in order, each once, and each but the last is of the prompt's next
  // token.
  uint32_t score_from = UINT32_MAX;
  uint32_t first_part = 0;  // as a Segment's
  uint32_t key =
      0;  // the API key that it came with, whose requests learn the odds of guesses together
  // A tenant's requests reuse each other's work. With none, a request takes and leaves nothing.
  std::optional<uint32_t> tenant;
  std::vector<Boundary> boundaries;  // ascending, and before the prompt's end
};

enum class FinishReason : uint8_t { kEndToken, kLength, kCancelled, kFailed };

// A request's events come in order, and exactly one, the last, has `finish`.
struct GenerationEvent {
  // The first event says that the request has left the queue, and how much of its prompt it found
  // computed. It carries nothing else.
  bool started = false;
  uint32_t cached_tokens = 0;
  // If `progress`: how many tokens have been through the model. A replay starts it afresh.
  std::optional<uint32_t> prefilled;
  std::optional<Sample> sample;  // an end token is reported too, with its finish
  uint32_t guesses = 0;          // with a sample: draft tokens sent since the one before
  bool guessed = false;          // the sample is a draft token, accepted
  std::optional<FinishReason> finish;
  std::string error;  // the cause, if it failed
};

// The gateway's and the benchmark's way into the cluster. Any thread may call.
class Generator {
 public:
  // Called on the cluster's thread, never inside `submit` or `cancel`. It must not block.
  using Listener = std::function<void(GenerationEvent)>;

  virtual ~Generator() = default;

  // Never throws: a request that cannot run finishes with kFailed.
  virtual RequestId submit(GenerationRequest request, Listener listener) = 0;

  // Does nothing if the request has finished.
  virtual void cancel(RequestId id) = 0;
};

}  // namespace shoal
