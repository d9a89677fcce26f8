#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/marker_scanner.h"
#include "coordinator/text/tokenizer.h"
#include "coordinator/text/utf8.h"

namespace shoal {

inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";

struct ReplyOptions {
  bool raw = false;                  // everything is content, markup included: for completions
  bool starts_in_reasoning = false;  // from the ChatPrompt
  std::vector<std::string> stop;     // matched in the content only, and left out of it
};

// New text of a reply, as valid UTF-8. A whole reply is the sum of its deltas.
struct ReplyDelta {
  std::string reasoning;
  std::string content;

  bool empty() const { return reasoning.empty() && content.empty(); }
  ReplyDelta& operator+=(const ReplyDelta& later);
  bool operator==(const ReplyDelta&) const = default;
};

// Splits what a model says into reasoning and content as it arrives. The result depends on the
// text alone, never on where tokens cut it. The tokenizer must outlive it. For one thread at a
// time.
class ReplyParser {
 public:
  ReplyParser(const Tokenizer& tokenizer, const ReplyOptions& options);

  // Control tokens, end tokens among them, say nothing. Nor does anything after a stop string.
  ReplyDelta push(Token token);
  ReplyDelta push_bytes(std::string_view bytes);
  // Gives up what was held back. Call once, when generation ends for whatever reason.
  ReplyDelta finish();

  // Once a stop string is found, the caller should cancel the generation.
  bool stopped() const { return stop_string_.has_value(); }
  const std::optional<std::string>& stop_string() const { return stop_string_; }

 private:
  enum class Section : uint8_t { kOpening, kReasoning, kAnswer };

  // Each section's reader consumes some of `text`, or moves on to another section.
  void read(std::string_view text, ReplyDelta& delta);
  void read_opening(std::string_view& text, ReplyDelta& delta);
  void read_reasoning(std::string_view& text, ReplyDelta& delta);
  void read_answer(std::string_view& text, ReplyDelta& delta);
  void enter_after_tag(Section section);
  void answer_with_opening(ReplyDelta& delta);

  const Tokenizer& tokenizer_;
  Section section_ = Section::kOpening;
  bool dropping_newlines_ = false;  // those that follow a tag are markup
  utf8::Stream characters_;
  std::string opening_;     // newlines, then what may be the start of <think>
  size_t tag_matched_ = 0;  // how much of the opening is that start
  MarkerScanner reasoning_end_;
  MarkerScanner answer_end_;
  std::optional<std::string> stop_string_;
};

}  // namespace shoal
