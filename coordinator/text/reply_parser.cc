#include "coordinator/text/reply_parser.h"

#include <algorithm>
#include <utility>

namespace shoal {
namespace {

// A marker made of whole characters can only hold back, or cut at, whole characters.
std::vector<std::string> repaired(std::vector<std::string> markers) {
  for (std::string& marker : markers) marker = utf8::repair(marker);
  return markers;
}

}  // namespace

ReplyDelta& ReplyDelta::operator+=(const ReplyDelta& later) {
  reasoning += later.reasoning;
  content += later.content;
  return *this;
}

ReplyParser::ReplyParser(const Tokenizer& tokenizer, const ReplyOptions& options)
    : tokenizer_(tokenizer),
      reasoning_end_({std::string(kThinkClose)}),
      answer_end_(repaired(options.stop)) {
  if (options.raw) {
    section_ = Section::kAnswer;
  } else if (options.starts_in_reasoning) {
    enter_after_tag(Section::kReasoning);
  }
}

ReplyDelta ReplyParser::push(Token token) {
  const std::string_view bytes = tokenizer_.bytes(token);
  // Some files class the think tags as control tokens.
  if (tokenizer_.is_control(token) && bytes != kThinkOpen && bytes != kThinkClose) return {};
  return push_bytes(bytes);
}

ReplyDelta ReplyParser::push_bytes(std::string_view bytes) {
  ReplyDelta delta;
  read(characters_.push(bytes), delta);
  return delta;
}

ReplyDelta ReplyParser::finish() {
  ReplyDelta delta;
  read(characters_.finish(), delta);
  if (section_ == Section::kOpening) answer_with_opening(delta);
  reasoning_end_.flush(delta.reasoning);
  answer_end_.flush(delta.content);
  return delta;
}

void ReplyParser::read(std::string_view text, ReplyDelta& delta) {
  while (!text.empty() && !stopped()) {
    if (dropping_newlines_) {
      text.remove_prefix(std::min(text.find_first_not_of('\n'), text.size()));
      dropping_newlines_ = text.empty();
    } else if (section_ == Section::kOpening) {
      read_opening(text, delta);
    } else if (section_ == Section::kReasoning) {
      read_reasoning(text, delta);
    } else {
      read_answer(text, delta);
    }
  }
}

// A model may open a think block itself, but only as the first thing that it says.
void ReplyParser::read_opening(std::string_view& text, ReplyDelta& delta) {
  const char next = text.front();
  if (next == kThinkOpen[tag_matched_]) {
    ++tag_matched_;
  } else if (next != '\n' || tag_matched_ > 0) {
    answer_with_opening(delta);
    return;
  }
  opening_ += next;
  text.remove_prefix(1);
  if (tag_matched_ == kThinkOpen.size()) enter_after_tag(Section::kReasoning);
}

void ReplyParser::read_reasoning(std::string_view& text, ReplyDelta& delta) {
  if (reasoning_end_.scan(text, delta.reasoning)) enter_after_tag(Section::kAnswer);
}

void ReplyParser::read_answer(std::string_view& text, ReplyDelta& delta) {
  stop_string_ = answer_end_.scan(text, delta.content);
}

void ReplyParser::enter_after_tag(Section section) {
  section_ = section;
  dropping_newlines_ = true;
}

void ReplyParser::answer_with_opening(ReplyDelta& delta) {
  section_ = Section::kAnswer;
  std::string_view held = opening_;
  read_answer(held, delta);
}

}  // namespace shoal
