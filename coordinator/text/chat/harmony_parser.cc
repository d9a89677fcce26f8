#include "coordinator/text/chat/harmony_parser.h"

#include <algorithm>
#include <array>
#include <utility>

#include "coordinator/text/calls/call_reader.h"
#include "coordinator/text/dialects/harmony.h"
#include "coordinator/text/jinja/strings.h"

namespace shoal {
namespace {

// A header is kept with these for its markers. No text has them, since they are not UTF-8.
constexpr char kStartByte = '\xfd';
constexpr char kChannelByte = '\xfe';
constexpr char kConstrainByte = '\xff';
constexpr std::string_view kMarkerBytes = "\xfd\xfe\xff";
constexpr std::string_view kEndsOfHeaderWord = " \t\r\n\xfd\xfe\xff";

constexpr std::array kHeaderWords = {harmony::kAnalysis, harmony::kCommentary, harmony::kFinal,
                                     harmony::kAssistant};

char byte_for(std::string_view marker) {
  if (marker == harmony::kStart) return kStartByte;
  return marker == harmony::kChannel ? kChannelByte : kConstrainByte;
}

// A header that goes straight on to its channel or recipient has only left out the assistant.
bool has_other_author(std::string_view header) {
  if (!header.starts_with(kStartByte)) return false;
  const std::string_view rest = jinja::strip(header.substr(1), jinja::Ends::kLeft, kWhiteSpace);
  const std::string_view author = rest.substr(0, rest.find_first_of(kEndsOfHeaderWord));
  const auto begins_it = [&](std::string_view word) { return author.starts_with(word); };
  return !author.empty() && !begins_it(harmony::kTo) &&
         std::ranges::none_of(kHeaderWords, begins_it);
}

// All after the last channel marker: the model sometimes corrects itself with a second.
std::string_view from_channel_on(std::string_view header) {
  const size_t marker = header.rfind(kChannelByte);
  return marker == std::string_view::npos ? "" : header.substr(marker + 1);
}

// Empty if the message is for no tool. A declared tool's name may have any look.
std::string_view tool_named_in(std::string_view header, const ToolSignatures& tools) {
  const size_t to = header.find(harmony::kTo);
  if (to == std::string_view::npos) return "";
  std::string_view rest = header.substr(to + harmony::kTo.size());
  const bool is_function = rest.starts_with(harmony::kFunctions);
  if (is_function) rest.remove_prefix(harmony::kFunctions.size());
  std::string_view name;
  const std::string ended = std::string(rest) + kChannelByte;  // for no more of it will come
  if (is_function && declared_name(Peek(ended), tools, kEndsOfHeaderWord, name).found())
    return name;
  const std::string_view word = rest.substr(0, rest.find_first_of(kEndsOfHeaderWord));
  return word == harmony::kAssistant ? "" : word;
}

// Where the model has left out <|message|>, its body runs on from the header's last word.
size_t start_of_unmarked_body(std::string_view header) {
  const size_t last_part = header.find_last_of(kMarkerBytes) + 1;
  const std::string_view marked = header.substr(0, last_part);
  const Peek rest(header.substr(last_part));
  const Peek word =
      marked.ends_with(kConstrainByte) ? rest.spaces().literal("json") : rest.one_of(kHeaderWords);
  const size_t word_end = last_part + (word.found() ? word.size() : 0);
  const size_t next = std::min(header.find_first_not_of(kWhiteSpace, word_end), header.size());
  // Any later "to=" is the body's own.
  const bool has_recipient = marked.find(harmony::kTo) != std::string_view::npos ||
                             header.substr(next).starts_with(harmony::kTo);
  return has_recipient ? std::min(header.find('{', last_part), header.size()) : next;
}

}  // namespace

HarmonyParser::HarmonyParser(const ReplyOptions& options)
    : MarkupParser(options),
      tools_(options.tools),
      shows_control_tokens_(options.shows_control_tokens) {
  if (options.starts_in_reasoning) {
    place_ = Place::kThinking;
  } else if (!options.answer_so_far.is_blank()) {
    place_ = Place::kAnswer;
  }
}

ReplyDelta HarmonyParser::push_bytes(std::string_view bytes) {
  return read(characters_.push(bytes));
}

ReplyDelta HarmonyParser::push_control(std::string_view spelling) {
  ReplyDelta delta = read(characters_.finish());
  if (!stopped()) take_control(spelling, delta);
  return delta;
}

// In a reply that is cut short, a header is markup, and a call stays unfinished.
ReplyDelta HarmonyParser::finish(bool cut_short) {
  ReplyDelta delta = read(characters_.finish());
  if (!cut_short && !stopped()) end_message(delta);
  stops_.flush(delta.content);
  return delta;
}

ReplyDelta HarmonyParser::read(std::string_view text) {
  ReplyDelta delta;
  if (!stopped()) push_text(text, delta);
  return delta;
}

void HarmonyParser::push_text(std::string_view text, ReplyDelta& delta) {
  std::string headless;
  if (place_ == Place::kHeader) {
    header_ += text;
    const Peek recipient = Peek(header_).spaces().literal(harmony::kTo);
    if (has_marker_ || recipient.found() || recipient.undecided()) return;
    text = headless = std::exchange(header_, {});
    begin_body();
  }
  if (place_ == Place::kBeforeArguments) {
    text = jinja::strip(text, jinja::Ends::kLeft, kWhiteSpace);
    if (text.empty()) return;
    place_ = channel_;
    if (text.starts_with('{')) begin_call(delta);
  }
  if (place_ == Place::kArguments) return push_arguments(text, delta);
  say(text, delta);
}

// A token that is no marker is left out of the answer, unless control tokens are shown.
void HarmonyParser::take_control(std::string_view spelling, ReplyDelta& delta) {
  const bool is_marker = std::ranges::count(harmony::kMarkers, spelling) != 0;
  if (place_ == Place::kArguments && arguments_.in_string()) {
    arguments_hold_marker_ |= is_marker;
    return push_arguments(spelling, delta);
  }
  if (shows_control_tokens_ && !is_marker &&
      (place_ == Place::kThinking || place_ == Place::kAnswer)) {
    return say(spelling, delta);
  }
  if (place_ == Place::kAnswer) stops_.push(spelling, /*silent=*/true, delta.content);

  // The next header also ends a message, for the model may forget <|end|>.
  const bool opens_header =
      spelling == harmony::kStart || (spelling == harmony::kChannel && place_ != Place::kHeader);
  if (spelling == harmony::kEnd || opens_header) end_message(delta);
  if (place_ != Place::kHeader || !is_marker || spelling == harmony::kEnd) return;
  if (spelling == harmony::kMessage) {
    has_ended_ = has_other_author(header_);
    return begin_body();
  }
  header_ += byte_for(spelling);
  has_marker_ = true;
}

void HarmonyParser::end_message(ReplyDelta& delta) {
  if (place_ == Place::kHeader) {
    has_ended_ = has_other_author(header_);
    if (has_ended_) return;
    const size_t start = start_of_unmarked_body(header_);
    const std::string body = header_.substr(start);
    header_.resize(start);
    begin_body();
    // A header that merely breaks off is no call.
    if (body.empty()) place_ = channel_;
    push_text(body, delta);
  }
  if (place_ == Place::kBeforeArguments) {
    begin_call(delta);
    push_arguments("{}", delta);
  }
  if (place_ == Place::kArguments && may_close_arguments()) {
    CallDelta closing = {.index = calls_ - 1};
    arguments_.close(closing.arguments);
    add_call_delta(delta.calls, closing);
  }
  stops_.flush(delta.content);
  place_ = Place::kHeader;
}

// A string that runs on over the object's end, or the message's, was not left open but wrongly
// quoted. Closing the call would hand that markup to the tool.
bool HarmonyParser::may_close_arguments() const {
  return !arguments_hold_marker_ && !(arguments_.in_string() && last_mark_ == '}');
}

void HarmonyParser::begin_body() {
  const bool is_analysis = from_channel_on(header_).starts_with(harmony::kAnalysis);
  channel_ = is_analysis ? Place::kThinking : Place::kAnswer;
  tool_ = tools_ != nullptr ? tool_named_in(header_, tools_->signatures) : "";
  place_ = tool_.empty() ? channel_ : Place::kBeforeArguments;
  header_.clear();
  has_marker_ = false;
  has_said_ = false;
}

void HarmonyParser::begin_call(ReplyDelta& delta) {
  add_call_delta(delta.calls, {.index = calls_++, .name = tool_});
  arguments_ = {};
  arguments_hold_marker_ = false;
  place_ = Place::kArguments;
}

// Whatever follows the object is kept, so that a client refuses the call and runs no part of it.
void HarmonyParser::push_arguments(std::string_view text, ReplyDelta& delta) {
  CallDelta more = {.index = calls_ - 1};
  for (const char byte : text) {
    if (arguments_.ended() || !arguments_.push(byte, more.arguments)) more.arguments += byte;
    if (kWhiteSpace.find(byte) == std::string_view::npos) last_mark_ = byte;
  }
  add_call_delta(delta.calls, more);
}

// Messages of one kind are paragraphs of one text.
void HarmonyParser::say(std::string_view text, ReplyDelta& delta) {
  if (text.empty() || stops_.found()) return;
  const bool follows_text = std::exchange(is_reasoning() ? has_thought_ : has_answered_, true);
  const bool opens_message = !std::exchange(has_said_, true);
  const std::string_view gap = follows_text && opens_message ? "\n\n" : "";
  if (is_reasoning()) {
    delta.reasoning.append(gap).append(text);
  } else {
    stops_.push(gap, /*silent=*/false, delta.content);
    stops_.push(text, /*silent=*/false, delta.content);
  }
}

}  // namespace shoal
