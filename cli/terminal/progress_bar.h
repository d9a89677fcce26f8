#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>

namespace shoal::cli {

// Shows how far one transfer after another has come: on a terminal as a bar that is redrawn in
// place, and elsewhere as a plain line every few seconds. For one thread at a time.
class ProgressBar {
 public:
  using Clock = std::chrono::steady_clock;

  // Draws on standard error or, where that holds a log in JSON, logs the plain lines. It counts
  // bytes, unless it is given a `unit` such as "tokens".
  explicit ProgressBar(std::string unit = "");
  // `columns` is the terminal's width, or zero if `out` is no terminal.
  ProgressBar(std::ostream& out, int columns, std::string unit = "");
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // A new label begins a new transfer. Cheap enough to call for every packet.
  void update(std::string_view label, uint64_t done, uint64_t total,
              Clock::time_point now = Clock::now());

  // Prints a line of text without tearing the bar.
  void print(std::string_view text);

 private:
  struct Transfer {
    std::string label;
    uint64_t done_at_start;
    uint64_t done;
    Clock::time_point started;
    Clock::time_point drawn;
  };

  std::string amount_text(double amount) const;
  void draw(uint64_t total, Clock::time_point now);
  void end_line();

  std::ostream& out_;
  int columns_;
  std::string unit_;
  bool logged_ = false;
  std::optional<Transfer> transfer_;
  bool line_open_ = false;
};

}  // namespace shoal::cli
