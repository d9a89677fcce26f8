#include "coordinator/text/chat/call_run.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/base/error.h"

namespace shoal {
namespace {

// So much of an opening tag, as in "<tool_c", can hardly be anything else.
constexpr size_t kTellingBytes = 7;

bool ends_with_a_sentence(std::string_view text) {
  constexpr auto kStops =
      std::to_array<std::string_view>({".", ":", "!", "?", "。", "：", "！", "？"});
  return std::ranges::any_of(kStops, [&](std::string_view stop) { return text.ends_with(stop); });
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
  const bool awaits_next_call = place_.follows_call && calls_begun_ == 0;
  if (status == Status::kWaiting) opens_next_call_ = awaits_next_call && is_markup_so_far(text);
  // Straight after a call, an opening that the turn's end breaks off is no mention.
  if (status == Status::kText && awaits_next_call && opens_next_call_ && text.turn_ended()) {
    text.advance_to_end();
    return Status::kMarkup;
  }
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
    const bool follows_call = place_.follows_call || !held_.empty();
    if (form.trust == CallForm::Trust::kInList && !follows_call) continue;
    const Peek opening = text.peek().literal(form.opening);
    if (text.awaits(opening)) return Status::kWaiting;
    if (!opening.found()) continue;
    const Peek streams = streams_at_once(form, text);
    if (text.awaits(streams)) return Status::kWaiting;
    doubted_ = !streams.found();
    if (doubted_ && !text.may_reread()) continue;
    reader_ = form.make_reader({tools_.signatures, tools_.guarantee.has_value()});
    stage_ = Stage::kHead;
    return std::nullopt;
  }
  return give_up(text);
}

// Found if the call that opens here is surely meant, so that it need not wait for the turn's end.
Peek CallRun::streams_at_once(const CallForm& form, const ReplyText& text) const {
  const Peek here = text.peek();
  const bool may_be_quoted =
      !held_.empty() || place_.follows_quoted_call || !answer_ || !form.is_trusted_after(*answer_);
  if (may_be_quoted) return here.only_if(false);
  // The list's first call was streamed, so any grammar holds the model already.
  if (form.trust == CallForm::Trust::kInList) return here;

  // An opening with more text on both its sides is likelier to be a mention than a call.
  const bool is_in_its_place =
      answer_->at_line_start() ||
      (form.touches_text && (place_.follows_call || ends_with_a_sentence(text.since(0))));
  const Peek meant = here.only_if(is_in_its_place) | here.literal(form.opening).literal("\n");
  // Only a trigger brings a grammar into force, and any other call must be checked when whole.
  return meant.found() && tools_.guarantee ? here.one_of(tools_.guarantee->triggers) : meant;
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
    const CallForm& form = dialect_.forms[form_];
    const bool is_tagged =
        form.opening == dialect_.call.open || form.trust == CallForm::Trust::kInList;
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
    if (place_.answer && !began_outside_a_sentence(text)) --calls_begun_;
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

// In an answer: whether the run's first markup begins its line, or is a tag that ends its line.
bool CallRun::began_outside_a_sentence(const ReplyText& text) const {
  const std::string_view tag = dialect_.call.open;
  return place_.answer->at_line_start() ||
         (!tag.empty() && text.since(start_).starts_with(concat(tag, "\n")));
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
  return !ends_paragraph || began_outside_a_sentence(text);
}

CallRun::Status CallRun::end_with_turn(ReplyText& text, std::vector<CallDelta>& calls) {
  if (doubted_ && tools_.guarantee && !tools_.guarantee->admits(held_)) return give_up(text);
  for (const CallDelta& call : std::exchange(held_, {})) calls.push_back(call);
  text.advance_to_end();
  return Status::kMarkup;
}

// For a run that waits with no call made. Any JSON begins as an untagged call does.
bool CallRun::is_markup_so_far(const ReplyText& text) const {
  if (!stands_in_prose()) return false;
  if (place_.follows_call && dialect_.list) return true;
  if (dialect_.forms[form_].trust == CallForm::Trust::kAtStart) {
    return stage_ != Stage::kOpening && tools_.signatures.contains(reader_->name());
  }
  return (began_outside_a_sentence(text) || calls_begun_ == 0) &&
         text.size() - start_ >= kTellingBytes;
}

CallRun::Status CallRun::give_up(ReplyText& text) const {
  text.rewind(start_);
  return Status::kText;
}

}  // namespace shoal
