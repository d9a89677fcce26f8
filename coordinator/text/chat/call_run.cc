#include "coordinator/text/chat/call_run.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"

namespace shoal {
namespace {

// So much of an opening tag, as in "<tool_c", can hardly be anything else.
constexpr size_t kTellingBytes = 7;

// Whether markup that follows `answer` is laid out as a call, and not as part of a sentence.
bool stands_apart(std::string_view markup, const CodeTracker& answer, const Dialect& dialect) {
  const std::string_view tag = dialect.call.open;
  return answer.at_line_start() || (!tag.empty() && markup.starts_with(concat(tag, "\n")));
}

}  // namespace

CallRun::CallRun(const Dialect& dialect, const CallableTools& tools, const ReplyText& text,
                 Place place)
    : dialect_(dialect),
      tools_(tools),
      place_(place),
      start_(text.position()),
      call_start_(start_),
      quoted_end_(start_ + 1),
      answer_(place.answer) {}

CallRun::Status CallRun::read(ReplyText& text, std::vector<CallDelta>& calls) {
  Step status;
  while (!status) status = step(text, calls);
  return *status;
}

CallRun::Status CallRun::cut_short(ReplyText& text, std::vector<CallDelta>& calls) {
  if (calls_made() == 0 && !is_markup_so_far(text)) {
    quoted_end_ = text.size();
    return give_up(text);
  }
  if (stage_ == Stage::kArguments && !doubted_) {
    CallDelta rest = {.index = place_.calls_before};
    reader_->cut_short(text, rest.arguments);
    add_call_delta(calls, rest);
  }
  text.advance_to_end();
  return Status::kMarkup;
}

CallRun::Step CallRun::step(ReplyText& text, std::vector<CallDelta>& calls) {
  if (stage_ == Stage::kOpening) return choose_form(text);
  return stage_ == Stage::kAfterCall ? read_after_call(text, calls) : read_call(text, calls);
}

CallRun::Step CallRun::choose_form(ReplyText& text) {
  for (; form_ < dialect_.forms.size(); ++form_) {
    const CallForm& form = dialect_.forms[form_];
    const Peek opening = text.peek().literal(form.opening);
    if (text.awaits(opening)) return Status::kWaiting;
    if (!opening.found()) continue;
    const Peek trust = trust_in(form, text);
    if (text.awaits(trust)) return Status::kWaiting;
    doubted_ = !trust.found();
    if (doubted_ && !text.may_reread()) continue;
    reader_ = form.make_reader({tools_.signatures, tools_.guarantee.has_value()});
    stage_ = Stage::kHead;
    return std::nullopt;
  }
  return give_up(text);
}

// A tag with more on both its sides is likelier to be a mention than a call.
Peek CallRun::trust_in(const CallForm& form, const ReplyText& text) const {
  const bool may_trust =
      held_.empty() && !place_.follows_quoted_call && answer_ && form.is_trusted_after(*answer_);
  const Peek here = text.peek().only_if(may_trust);
  if (!may_trust) return here;
  const Peek apart =
      here.only_if(answer_->at_line_start()) | here.literal(form.opening).literal("\n");
  return apart.found() && tools_.guarantee ? here.one_of(tools_.guarantee->triggers) : apart;
}

CallRun::Step CallRun::read_call(ReplyText& text, std::vector<CallDelta>& calls) {
  using Read = CallReader::Status;
  CallDelta delta;
  const Read read = reader_->read(text, delta.arguments);
  if (read == Read::kNotACall) {
    text.rewind(call_start_);
    ++form_;
    doubted_ = !held_.empty();
    stage_ = Stage::kOpening;
    return std::nullopt;
  }
  if (read == Read::kBegun) {
    delta.name = reader_->name();
    const bool is_declared = tools_.signatures.contains(delta.name);
    // Agents tell the model of tools that they do not declare, and answer a call of one with an
    // error from which it recovers. As text, such a call would end their loop.
    const bool is_tagged = dialect_.forms[form_].opening == dialect_.call.open;
    callable_ = is_declared || (is_tagged && stands_in_prose());
    doubted_ |= !is_declared;
    if (doubted_ && !text.may_reread()) return give_up(text);
    ++calls_begun_;
    stage_ = Stage::kArguments;
  }
  if (stage_ == Stage::kArguments) {
    delta.index = place_.calls_before + calls_begun_ - 1;
    add_call_delta(doubted_ ? held_ : calls, delta);
  }
  if (read == Read::kWaiting) return Status::kWaiting;
  if (read == Read::kBegun) return std::nullopt;

  // A mention that is never closed runs on over what follows it, which may be the real call.
  if (doubted_ && read == Read::kMended) {
    // Within a sentence it was only a few tags, and so does not count as a quoted call.
    if (place_.answer && !stands_apart(text.since(start_), *place_.answer, dialect_))
      --calls_begun_;
    return give_up(text);
  }
  quoted_end_ = text.position();
  if (!callable_) return give_up(text);
  stage_ = Stage::kAfterCall;
  return std::nullopt;
}

bool CallRun::stands_in_prose() const {
  return place_.answer && dialect_.forms[form_].is_trusted_after(*place_.answer);
}

CallRun::Step CallRun::read_after_call(ReplyText& text, std::vector<CallDelta>& calls) {
  text.advance(std::min(text.rest().find_first_not_of(kWhiteSpace), text.rest().size()));
  const Peek end_of_thinking = text.peek().literal(dialect_.thinking.close);
  const Peek markup = text.peek().one_of(dialect_.after_call) | end_of_thinking;
  if (text.awaits(markup)) return Status::kWaiting;
  if (markup.undecided()) return end_with_turn(text, calls);
  if (markup.found()) {
    closed_thinking_ |= end_of_thinking.found();
    text.advance(markup.size());
    return std::nullopt;
  }
  if (!doubted_) return Status::kMarkup;
  if (!may_go_on(text)) return give_up(text);
  call_start_ = text.position();
  form_ = 0;
  stage_ = Stage::kOpening;
  return std::nullopt;
}

// Whether a call that began here would belong with the held ones. After the end of their thinking,
// their indented block or their paragraph it is the real one, and they were only drafted or shown.
bool CallRun::may_go_on(const ReplyText& text) {
  if (!answer_) return !closed_thinking_;
  const std::string_view gap = text.since(quoted_end_);
  const std::string_view spaces = gap.substr(gap.find_last_not_of(kWhiteSpace) + 1);
  const bool ends_paragraph = std::ranges::count(spaces, '\n') > 1;
  const bool was_set_off = answer_->on_quoted_line();
  answer_->push(concat("call", gap));
  if (was_set_off) return answer_->on_quoted_line() && !ends_paragraph;
  return !ends_paragraph || stands_apart(text.since(start_), *place_.answer, dialect_);
}

CallRun::Status CallRun::end_with_turn(ReplyText& text, std::vector<CallDelta>& calls) {
  if (doubted_ && tools_.guarantee && !tools_.guarantee->admits(held_)) return give_up(text);
  for (const CallDelta& call : std::exchange(held_, {})) calls.push_back(call);
  text.advance_to_end();
  return Status::kMarkup;
}

// For a reply that is cut short with no call made. Any JSON begins as an untagged call does.
bool CallRun::is_markup_so_far(const ReplyText& text) const {
  if (!stands_in_prose()) return false;
  const CallForm& form = dialect_.forms[form_];
  if (form.trust == CallForm::Trust::kAtStart) {
    return stage_ != Stage::kOpening && tools_.signatures.contains(reader_->name());
  }
  const bool is_apart = stands_apart(text.since(start_), *place_.answer, dialect_);
  return (is_apart || calls_begun_ == 0) && text.size() - start_ >= kTellingBytes;
}

CallRun::Status CallRun::give_up(ReplyText& text) const {
  text.rewind(start_);
  return Status::kText;
}

}  // namespace shoal
