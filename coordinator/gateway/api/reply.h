// The one request and the one stream of events that every API is translated to and from.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/gateway/api/api_error.h"
#include "coordinator/gateway/api/lazy_text.h"
#include "coordinator/gateway/api/line_limits.h"
#include "coordinator/scheduler/generation.h"
#include "coordinator/text/chat/reply_parser.h"

namespace shoal::gateway {

using Clock = std::chrono::steady_clock;

// How long its model stays loaded after a request, if that says.
using KeepFor = std::optional<Clock::duration>;

// Of a request, over all its choices.
struct Usage {
  uint32_t prompt_tokens = 0;
  uint32_t generated_tokens = 0;  // an end token is one of them
  uint32_t reasoning_tokens = 0;  // those of them that came inside a think block
  double prompt_seconds = 0;      // from leaving the queue to the first token
  double generation_seconds = 0;  // from the first token to the last
  uint32_t cached_tokens = 0;     // of the prompt, which were not computed again
  uint32_t draft_tokens = 0;
  uint32_t accepted_draft_tokens = 0;

  uint32_t computed_tokens() const { return prompt_tokens - cached_tokens; }
  // The first token comes with the prompt.
  uint32_t decode_steps() const { return generated_tokens > 0 ? generated_tokens - 1 : 0; }
};

enum class Outcome : uint8_t { kStop, kLength, kCancelled, kFailed };

inline constexpr std::array kOutcomeNames = {"stop", "length", "cancelled", "failed"};

inline const char* outcome_name(Outcome outcome) {
  return kOutcomeNames[static_cast<size_t>(outcome)];
}

// Of one choice.
struct ReplyEnd {
  Outcome outcome = Outcome::kStop;  // formats see only kStop and kLength
  bool filled_context = false;       // that, and not the request's limit, made it kLength
  bool called_tools = false;
  std::optional<std::string> stop_string;
};

// A choice's last event has `end`, and the request's last has `usage` too. A whole choice is the
// sum of its events.
struct ReplyEvent {
  uint32_t choice = 0;
  ReplyDelta delta;
  std::vector<Sample> samples;  // if log-probabilities were asked for
  std::optional<ReplyEnd> end;
  std::optional<Usage> usage;
};

// How one API spells one reply. One thread at a time may call.
class ReplyFormat {
 public:
  virtual ~ReplyFormat() = default;

  virtual std::string id() const = 0;

  // The body of a reply that is not streamed. `sums` has each choice, and the last has `usage`.
  // It and the format must outlive the result.
  virtual LazyText whole(const std::vector<ReplyEvent>& sums) = 0;
  virtual std::string whole_failure(const ApiError& error) { return error.json(); }

  // The rest give events of this type, any number of them.
  virtual const char* stream_type() const { return "text/event-stream"; }
  virtual std::string opening(uint32_t prompt_tokens) = 0;
  virtual std::string keep_alive() = 0;
  virtual std::string event(const ReplyEvent& event) = 0;
  virtual std::string failure(const ApiError& error) = 0;
};

struct ReplyRequest {
  GenerationRequest generation;
  // If there are several prompts. The generation's own is then the longest of them.
  std::vector<std::vector<Token>> batch;
  // Each is a generation of its own. Every prompt has as many, with seeds that follow each other.
  uint32_t choices = 1;
  ReplyOptions parsing;
  LineLimits line_limits;
  bool stream = false;
  bool cache_prompt = true;
  std::shared_ptr<ReplyFormat> format;
  size_t other_bytes = 0;           // that its format, its tools and its constraint hold
  std::string prompt_field;         // what to blame if the prompt does not fit
  bool overflow_in_stream = false;  // the client looks for that in the events, not in the status
  KeepFor keep_for;
  // If not empty, nothing is generated: the model is loaded, or unloaded, and this is the answer.
  std::string mere_answer;

  uint32_t choices_of_prompt() const { return choices / std::max<uint32_t>(batch.size(), 1); }
  const std::vector<Token>& prompt_of(uint32_t choice) const {
    return batch.empty() ? generation.prompt : batch[choice / choices_of_prompt()];
  }
  // Each prompt counts once.
  size_t prompt_tokens() const {
    size_t sum = batch.empty() ? generation.prompt.size() : 0;
    for (const std::vector<Token>& prompt : batch) sum += prompt.size();
    return sum;
  }
  bool scores_prompts() const { return generation.score_from == 0; }
};

}  // namespace shoal::gateway
