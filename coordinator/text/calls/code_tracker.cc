#include "coordinator/text/calls/code_tracker.h"

#include <algorithm>
#include <utility>

namespace shoal {
namespace {

constexpr int kShortestFence = 3;
constexpr int kLongestRun = 6;  // longer ones count as this

}  // namespace

void CodeTracker::push(char byte) {
  if (run_.length > 0 && byte != run_.mark) end_run();
  if (byte == '\n') return end_line();
  if (byte == ' ' || byte == '\t' || byte == '\r') {
    const int width = byte == '\t' ? kBlockIndent : 1;
    if (line_ == Line::kBlank) indent_ = std::min(indent_ + width, kBlockIndent);
    return;
  }

  const bool leads_line = line_ == Line::kBlank;
  if (run_.length > 0) {
    run_.length = std::min(run_.length + 1, kLongestRun);
  } else if (byte == '`' || (byte == '~' && leads_line)) {
    run_ = {byte, 1, leads_line};
  }
  if (line_ != Line::kQuoted) {
    line_ = leads_line && (indent_ == kBlockIndent || byte == '>') ? Line::kQuoted : Line::kText;
  }
  indent_ = 0;
  is_blank_ = false;
}

bool CodeTracker::in_code() const {
  CodeTracker next = *this;
  next.push('a');
  return run_.mark == '`' || next.code_ != Code::kNone || on_quoted_line();
}

void CodeTracker::enter(Code code, Run opener) {
  code_ = code;
  opener_ = {opener.mark, opener.length};
}

// Three backticks may be closed on their own line, so they begin as a span.
void CodeTracker::end_run() {
  const Run run = std::exchange(run_, {});
  const bool is_fence = run.leads_line && run.length >= kShortestFence;
  if (code_ == Code::kFence) {
    if (is_fence && run.mark == opener_.mark && run.length >= opener_.length) {
      line_ = Line::kClosesFence;
    }
  } else if (run.mark == '~') {
    if (is_fence) enter(Code::kFence, run);
  } else if (code_ == Code::kNone || is_fence) {
    enter(Code::kSpan, run);
  } else if (run.length == opener_.length) {
    enter(Code::kNone, {});
  }
}

// A span ends with its paragraph, so a stray backtick does not reach far.
void CodeTracker::end_line() {
  if (code_ == Code::kSpan && opener_.length >= kShortestFence) {
    code_ = Code::kFence;
  } else if (line_ == Line::kClosesFence || (code_ == Code::kSpan && line_ == Line::kBlank)) {
    enter(Code::kNone, {});
  }
  line_ = Line::kBlank;
  indent_ = 0;
}

}  // namespace shoal
