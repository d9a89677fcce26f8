#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

namespace shoal {

// Follows Markdown far enough to tell where text is only being shown: between backticks, in a
// fenced or indented block, or in a block quote. It
// has few states, so that a grammar can be built from them.
class CodeTracker {
 public:
  // It takes all other bytes alike.
  static constexpr std::string_view kMarks = "`~> \t\r\n";

  void push(char byte);
  void push(std::string_view text) {
    for (const char byte : text) push(byte);
  }

  // Whether a word that came next would be in code. A stray backtick swaps the openers and closers
  // after it, so a word that touches one always is.
  bool in_code() const;
  // Whether its line is indented, or begins with >.
  bool on_quoted_line() const { return line_ == Line::kQuoted || indent_ == kBlockIndent; }
  bool at_line_start() const { return line_ == Line::kBlank; }
  // Whether there has been nothing but white space.
  bool is_blank() const { return is_blank_; }

  auto operator<=>(const CodeTracker&) const = default;

 private:
  static constexpr int kBlockIndent = 4;

  enum class Code : uint8_t { kNone, kSpan, kFence };
  enum class Line : uint8_t { kBlank, kText, kQuoted, kClosesFence };

  // Of backticks or tildes.
  struct Run {
    char mark = 0;
    uint8_t length = 0;
    bool leads_line = false;

    auto operator<=>(const Run&) const = default;
  };

  void enter(Code code, Run opener);
  void end_run();
  void end_line();

  Code code_ = Code::kNone;
  Run opener_;
  Run run_;
  Line line_ = Line::kBlank;
  uint8_t indent_ = 0;  // while the line is blank
  bool is_blank_ = true;
};

}  // namespace shoal
