// The one request and the one stream of events that every API is translated to and from.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/gateway/api_error.h"
#include "coordinator/scheduler/generation.h"
#include "coordinator/text/reply_parser.h"

namespace shoal::gateway {

using Clock = std::chrono::steady_clock;

struct Usage {
  uint32_t prompt_tokens = 0;
  uint32_t generated_tokens = 0;  // an end token is one of them
  double prompt_seconds = 0;      // from leaving the queue to the first token
  double generation_seconds = 0;  // from the first token to the last

  // The first token comes with the prompt.
  uint32_t decode_steps() const { return generated_tokens > 0 ? generated_tokens - 1 : 0; }
};

enum class Outcome : uint8_t { kStop, kLength, kCancelled, kFailed };

inline constexpr std::array kOutcomeNames = {"stop", "length", "cancelled", "failed"};

inline const char* outcome_name(Outcome outcome) {
  return kOutcomeNames[static_cast<size_t>(outcome)];
}

struct ReplyEnd {
  Outcome outcome = Outcome::kStop;  // formats see only kStop and kLength
  Usage usage;
};

// The last event of a reply has `end`. A whole reply is the sum of its events.
struct ReplyEvent {
  ReplyDelta delta;
  std::vector<Sample> samples;  // if log-probabilities were asked for
  std::optional<ReplyEnd> end;
};

// How one API spells one reply. One thread at a time may call.
class ReplyFormat {
 public:
  virtual ~ReplyFormat() = default;

  virtual std::string id() const = 0;

  // The body of a reply that is not streamed.
  virtual std::string whole(const ReplyEvent& sum) = 0;

  // The rest give server-sent events, any number of them.
  virtual std::string opening() = 0;
  virtual std::string keep_alive() = 0;
  virtual std::string event(const ReplyEvent& event) = 0;
  virtual std::string failure(const ApiError& error) = 0;
};

struct ReplyRequest {
  GenerationRequest generation;
  ReplyOptions parsing;
  bool stream = false;
  std::shared_ptr<ReplyFormat> format;
  std::string prompt_field;  // what to blame if the prompt does not fit
};

}  // namespace shoal::gateway
