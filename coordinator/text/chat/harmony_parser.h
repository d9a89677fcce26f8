#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "coordinator/text/calls/json_mender.h"
#include "coordinator/text/chat/markup_parser.h"

namespace shoal {

// Reads a reply in Harmony's messages. The analysis channel is the thinking, the others are the
// answer, and a JSON object that is sent to a recipient is a call. Only control tokens mark a
// message, so no text that the model quotes can end one or begin a call.
class HarmonyParser final : public MarkupParser {
 public:
  explicit HarmonyParser(const ReplyOptions& options);

  ReplyDelta push_bytes(std::string_view bytes) override;
  ReplyDelta push_control(std::string_view spelling) override;
  ReplyDelta finish(bool cut_short) override;
  bool stopped() const override { return MarkupParser::stopped() || has_ended_; }
  bool is_reasoning() const override { return place_ == Place::kThinking; }

 private:
  enum class Place : uint8_t { kHeader, kThinking, kAnswer, kBeforeArguments, kArguments };

  ReplyDelta read(std::string_view text);
  void push_text(std::string_view text, ReplyDelta& delta);
  void take_control(std::string_view spelling, ReplyDelta& delta);
  void end_message(ReplyDelta& delta);
  bool may_close_arguments() const;
  void begin_body();
  void begin_call(ReplyDelta& delta);
  void push_arguments(std::string_view text, ReplyDelta& delta);
  void say(std::string_view text, ReplyDelta& delta);

  std::shared_ptr<const CallableTools> tools_;  // with none, every message is text of its channel
  bool shows_control_tokens_;
  Place place_ = Place::kHeader;
  std::string header_;
  bool has_marker_ = false;         // the header has, and so is no plain text
  Place channel_ = Place::kAnswer;  // where the message goes if it is no call
  std::string tool_;                // to which it is sent
  bool has_said_ = false;           // anything in this message
  bool has_thought_ = false;        // or in any
  bool has_answered_ = false;
  bool has_ended_ = false;  // the model has begun a message of the user's or a tool's

  JsonMender arguments_;
  bool arguments_hold_marker_ = false;
  char last_mark_ = 0;  // the arguments' last byte that is no white space
};

}  // namespace shoal
