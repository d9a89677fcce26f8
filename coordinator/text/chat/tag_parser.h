#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/text/calls/reply_text.h"
#include "coordinator/text/chat/markup_parser.h"

namespace shoal {

// Reads a reply that is text, with tags around its thinking and its calls.
class TagParser final : public MarkupParser {
 public:
  explicit TagParser(const ReplyOptions& options);

  ReplyDelta push_bytes(std::string_view bytes) override;
  ReplyDelta push_control(std::string_view spelling) override;
  ReplyDelta finish(bool cut_short) override;
  bool is_reasoning() const override { return section_ == Section::kReasoning; }

 private:
  enum class Section : uint8_t { kOpening, kReasoning, kAnswer };

  ReplyDelta read();
  // Each returns whether there is more to do at once.
  bool read_opening(ReplyDelta& delta);
  bool read_prose(ReplyDelta& delta);
  bool read_calls(ReplyDelta& delta);

  bool awaits(const Peek& peek) const { return text_.awaits(peek) && !cut_short_; }
  void enter_after(const Peek& tag, Section section);
  void say_stretch(ReplyDelta& delta);
  void say_held_newlines(ReplyDelta& delta);
  void say(std::string_view text, bool silent, ReplyDelta& delta);

  const Dialect* dialect_;
  std::shared_ptr<const CallableTools> tools_;
  bool shows_control_tokens_;
  std::string call_initials_;  // the bytes with which a call can begin

  ReplyText text_;
  bool cut_short_ = false;
  Section section_ = Section::kOpening;
  bool dropping_newlines_ = false;  // those that follow a tag are markup
  size_t held_newlines_ = 0;        // and so are those before a call
  CodeTracker answer_;

  std::unique_ptr<CallRun> run_;     // while markup is being read
  size_t quoted_end_ = 0;            // no call begins before this
  std::optional<size_t> calls_end_;  // where the last call's markup ends
  bool answer_quotes_a_call_ = false;
};

}  // namespace shoal
