#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace shoal::cli {

// Reads what is typed at the terminal, with libedit's keys and history. It draws on standard error.
// A paste stays one text, Alt-Enter breaks a line, and Ctrl-C drops the line. For the main thread.
class LineEditor {
 public:
  // The history lasts in `history_file`, unless that is empty, or is in a format that is not known.
  explicit LineEditor(std::filesystem::path history_file);
  ~LineEditor();

  // In UTF-8; none after Ctrl-D.
  std::optional<std::string> read();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// shoal/chat-history, under $XDG_STATE_HOME or ~/.local/state; empty if there is neither.
std::filesystem::path default_history_file();

}  // namespace shoal::cli
