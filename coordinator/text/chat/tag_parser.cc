#include "coordinator/text/chat/tag_parser.h"

#include <algorithm>
#include <utility>

namespace shoal {
namespace {

// Templates put up to so many before a call.
constexpr size_t kMostNewlinesBeforeCall = 2;

}  // namespace

TagParser::TagParser(const ReplyOptions& options)
    : MarkupParser(options),
      dialect_(options.dialect),
      tools_(dialect_ != nullptr ? options.tools : nullptr),
      shows_control_tokens_(options.shows_control_tokens),
      answer_(options.answer_so_far) {
  if (dialect_ == nullptr || !answer_.is_blank()) {
    section_ = Section::kAnswer;
  } else if (options.starts_in_reasoning) {
    section_ = Section::kReasoning;
    dropping_newlines_ = true;
  }
  if (!tools_) return;
  for (const CallForm& form : dialect_->forms) call_initials_ += form.opening.front();
}

ReplyDelta TagParser::push_bytes(std::string_view bytes) {
  text_.append(characters_.push(bytes), /*silent=*/false);
  return read();
}

ReplyDelta TagParser::push_control(std::string_view spelling) {
  text_.append(spelling, /*silent=*/!shows_control_tokens_);
  return read();
}

ReplyDelta TagParser::finish(bool cut_short) {
  text_.append(characters_.finish(), /*silent=*/false);
  cut_short_ = cut_short;
  if (!cut_short_) text_.end_turn();
  ReplyDelta delta = read();
  say_held_newlines(delta);
  stops_.flush(delta.content);
  return delta;
}

ReplyDelta TagParser::read() {
  ReplyDelta delta;
  for (bool more = true; more && !stopped();) {
    if (run_) {
      more = read_calls(delta);
    } else if (text_.rest().empty()) {
      more = false;
    } else {
      more = section_ == Section::kOpening ? read_opening(delta) : read_prose(delta);
    }
  }
  return delta;
}

// A model may open a think block itself, but only as the first thing that it says.
bool TagParser::read_opening(ReplyDelta& delta) {
  if (text_.is_silent()) {
    say_stretch(delta);
    return true;
  }
  const Peek tag = text_.peek().spaces().literal(dialect_->thinking.open);
  if (awaits(tag)) return false;
  section_ = Section::kAnswer;
  if (tag.found()) enter_after(tag, Section::kReasoning);
  return true;
}

bool TagParser::read_prose(ReplyDelta& delta) {
  const char next = text_.rest().front();
  if (next == '\n' && dropping_newlines_) {
    text_.advance(1);
    return true;
  }
  dropping_newlines_ = false;

  if (is_reasoning()) {
    const Peek tag = text_.peek().literal(dialect_->thinking.close);
    if (awaits(tag)) return false;
    if (tag.found()) {
      say_held_newlines(delta);
      enter_after(tag, Section::kAnswer);
      return true;
    }
  }
  if (call_initials_.find(next) != std::string::npos && text_.position() >= quoted_end_) {
    const CallRun::Place place = {.answer = is_reasoning() ? std::nullopt : std::optional(answer_),
                                  .follows_quoted_call = answer_quotes_a_call_,
                                  .follows_call = calls_end_ == text_.position(),
                                  .calls_before = calls_};
    run_ = std::make_unique<CallRun>(*dialect_, *tools_, text_, place);
  } else if (next == '\n' && tools_) {
    if (!is_reasoning()) answer_.push(next);
    text_.advance(1);
    if (held_newlines_ == kMostNewlinesBeforeCall) say("\n", /*silent=*/false, delta);
    held_newlines_ = std::min(held_newlines_ + 1, kMostNewlinesBeforeCall);
  } else {
    say_stretch(delta);
  }
  return true;
}

bool TagParser::read_calls(ReplyDelta& delta) {
  using Status = CallRun::Status;
  Status status = run_->read(text_, delta.calls);
  if (status == Status::kWaiting && cut_short_) status = run_->cut_short(text_, delta.calls);
  if (status == Status::kMarkup || run_->calls_made() > 0) {
    held_newlines_ = 0;
    stops_.flush(delta.content);
    section_ = Section::kAnswer;
  }
  if (status == Status::kWaiting) return false;
  if (status == Status::kText) {
    quoted_end_ = run_->quoted_end();
    answer_quotes_a_call_ |= !is_reasoning() && run_->quotes_a_call();
  } else {
    calls_end_ = text_.position();
  }
  calls_ += run_->calls_made();
  run_.reset();
  return true;
}

void TagParser::enter_after(const Peek& tag, Section section) {
  text_.advance(tag.size());
  section_ = section;
  dropping_newlines_ = true;
}

// The next byte is known to be no markup. So are the others like it, up to one that may begin some.
void TagParser::say_stretch(ReplyDelta& delta) {
  const std::string_view rest = text_.rest();
  const bool silent = text_.is_silent();
  const auto may_begin_markup = [&](char byte) {
    return byte == '\n' || call_initials_.find(byte) != std::string::npos ||
           (is_reasoning() && dialect_->thinking.close.starts_with(byte));
  };
  size_t size = 1;
  while (size < rest.size() && text_.is_silent(size) == silent && !may_begin_markup(rest[size])) {
    ++size;
  }
  say_held_newlines(delta);
  say(rest.substr(0, size), silent, delta);
  if (tools_ && !silent && !is_reasoning()) answer_.push(rest.substr(0, size));
  text_.advance(size);
}

void TagParser::say_held_newlines(ReplyDelta& delta) {
  if (held_newlines_ == 0) return;
  say(std::string(std::exchange(held_newlines_, 0), '\n'), /*silent=*/false, delta);
}

void TagParser::say(std::string_view text, bool silent, ReplyDelta& delta) {
  if (!is_reasoning()) {
    stops_.push(text, silent, delta.content);
  } else if (!silent) {
    delta.reasoning += text;
  }
}

}  // namespace shoal
