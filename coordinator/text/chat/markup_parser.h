#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/calls/code_tracker.h"
#include "coordinator/text/chat/call_run.h"
#include "coordinator/text/chat/reply_delta.h"
#include "coordinator/text/chat/stop_filter.h"
#include "coordinator/text/dialects/dialect.h"
#include "coordinator/text/utf8.h"

namespace shoal {

struct ReplyOptions {
  const Dialect* dialect = nullptr;  // with none, everything is content: for completions
  bool starts_in_reasoning = false;
  CodeTracker answer_so_far;      // of a reply that is continued
  std::vector<std::string> stop;  // matched in the content only
  bool keeps_stop = false;        // the content ends with the stop string, and not before it
  bool shows_control_tokens = false;
  std::shared_ptr<const CallableTools> tools;  // with none, a call's markup is text
};

// Reads one kind of markup for a ReplyParser, which says what the calls mean.
class MarkupParser {
 public:
  explicit MarkupParser(const ReplyOptions& options) : stops_(options.stop, options.keeps_stop) {}
  virtual ~MarkupParser() = default;

  virtual ReplyDelta push_bytes(std::string_view bytes) = 0;
  // A silent token that is no end token, spelt in whole characters.
  virtual ReplyDelta push_control(std::string_view spelling) = 0;
  virtual ReplyDelta finish(bool cut_short) = 0;

  virtual bool stopped() const { return stop_string().has_value(); }
  const std::optional<std::string>& stop_string() const { return stops_.found(); }
  virtual bool is_reasoning() const = 0;
  uint32_t calls() const { return calls_; }

 protected:
  utf8::Stream characters_;
  StopFilter stops_;
  uint32_t calls_ = 0;
};

}  // namespace shoal
