#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/text/calls/call_reader.h"
#include "coordinator/text/dialects/dialect.h"

namespace shoal {

// What a grammar promises of a reply's calls. It holds the model to a call's form only after a
// trigger, so any other call is held back, and checked when it is whole.
struct CallGuarantee {
  std::vector<std::string> triggers;
  std::function<bool(std::span<const CallDelta> calls)> admits;
};

// What a reply may call. Immutable, so its choices share one.
struct CallableTools {
  ToolSignatures signatures;
  std::optional<CallGuarantee> guarantee;
};

// Decides whether markup is a call. Where its form is trusted, a call is streamed as it is read.
// Elsewhere it may be only quoted, so it is held with the calls that follow it, and is made only if
// the turn ends with them. So is a call of a tool that is not declared, which must also stand in
// its tags, and outside thinking and code.
//
// It reads from where the text stands when it is made, and always the same text. The dialect and
// the tools must outlive it. For one thread at a time.
class CallRun {
 public:
  enum class Status : uint8_t {
    kWaiting,  // for more text
    kMarkup,   // the text stands after it
    kText,     // the text is back where it stood
  };

  struct Place {
    std::optional<CodeTracker> answer;  // up to here; none inside the thinking
    bool follows_quoted_call = false;   // whose text may have misled the tracker
    bool follows_call = false;          // one that was made, with only markup since
    uint32_t calls_before = 0;
  };

  CallRun(const Dialect& dialect, const CallableTools& tools, const ReplyText& text, Place place);

  // Both append the calls that are made. The second is for when no more text will come although the
  // turn has not ended, and never waits.
  Status read(ReplyText& text, std::vector<CallDelta>& calls);
  Status cut_short(ReplyText& text, std::vector<CallDelta>& calls);

  uint32_t calls_made() const { return held_.empty() ? calls_begun_ : 0; }
  bool quotes_a_call() const { return calls_begun_ > 0; }
  // After kText: no call begins before this position, not even inside a quoted call's arguments.
  size_t quoted_end() const { return quoted_end_; }

 private:
  // With none, there is more to do at once.
  using Step = std::optional<Status>;

  enum class Stage : uint8_t { kOpening, kHead, kArguments, kAfterCall };

  Step step(ReplyText& text, std::vector<CallDelta>& calls);
  Step choose_form(ReplyText& text);
  Peek streams_at_once(const CallForm& form, const ReplyText& text) const;
  Step read_call(ReplyText& text, std::vector<CallDelta>& calls);
  bool stands_in_prose() const;
  bool began_outside_a_sentence(const ReplyText& text) const;
  bool may_go_on(const ReplyText& text);
  Step read_after_call(ReplyText& text, std::vector<CallDelta>& calls);
  Status end_with_turn(ReplyText& text, std::vector<CallDelta>& calls);
  bool is_markup_so_far(const ReplyText& text) const;
  Status give_up(ReplyText& text) const;

  const Dialect& dialect_;
  const CallableTools& tools_;
  const Place place_;
  const size_t start_;

  Stage stage_ = Stage::kOpening;
  size_t call_start_;
  size_t form_ = 0;  // the one being tried
  std::unique_ptr<CallReader> reader_;
  bool callable_ = true;
  bool doubted_ = false;
  bool closed_thinking_ = false;
  bool opens_next_call_ = false;  // as it seemed when the run last waited
  uint32_t calls_begun_ = 0;
  std::vector<CallDelta> held_;  // while they are doubted
  size_t quoted_end_;
  std::optional<CodeTracker> answer_;  // up to `call_start_`, without what the calls hold
};

}  // namespace shoal
