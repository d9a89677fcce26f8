#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/text/chat/markup_parser.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace shoal {

// Control tokens are not shown in thinking or in an answer, but for a dialect's tags.
bool is_silent(Token token, const Tokenizer& tokenizer);

// Splits what a model says into reasoning, content and tool calls as it arrives. The result depends
// on the text and its control tokens alone, never on where other tokens cut it. The tokenizer must
// outlive it. For one thread at a time.
class ReplyParser {
 public:
  enum class Ending : uint8_t { kEndOfTurn, kCutShort };

  ReplyParser(const Tokenizer& tokenizer, const ReplyOptions& options);

  // End tokens say nothing, and nor does anything after a stop string. Other control tokens are
  // text in a call's arguments, and may match a stop string.
  ReplyDelta push(Token token);
  ReplyDelta push_bytes(std::string_view bytes) { return markup_->push_bytes(bytes); }
  // Gives up what was held back. Call once. Only a reply that is cut short leaves a call
  // unfinished.
  ReplyDelta finish(Ending ending) { return markup_->finish(ending == Ending::kCutShort); }

  // Once a stop string is found, or the model speaks for another, the caller should cancel the
  // generation.
  bool stopped() const { return markup_->stopped(); }
  const std::optional<std::string>& stop_string() const { return markup_->stop_string(); }

  bool is_reasoning() const { return markup_->is_reasoning(); }
  // Once it has finished.
  uint32_t calls() const { return markup_->calls(); }

 private:
  const Tokenizer& tokenizer_;
  std::unique_ptr<MarkupParser> markup_;
};

}  // namespace shoal
