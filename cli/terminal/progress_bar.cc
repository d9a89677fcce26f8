#include "cli/terminal/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <utility>

#include "cli/terminal/logging.h"
#include "cli/terminal/terminal.h"
#include "engine/base/error.h"
#include "proto/transport/log.h"

namespace shoal::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kRedrawInterval = 100ms;
constexpr auto kPlainLineInterval = 5s;
constexpr int kBarWidth = 20;

// In the decimal units that hubs list files in.
std::string transfer_text(double bytes) {
  constexpr const char* kUnits[] = {"B", "kB", "MB", "GB", "TB"};
  size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < std::size(kUnits); ++unit) bytes /= 1000;
  return concat(std::fixed, std::setprecision(unit == 0 ? 0 : 1), bytes, ' ', kUnits[unit]);
}

std::string duration_text(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds, 1e9));
  if (whole < 60) return concat(whole, " s");
  if (whole < 3600) return concat(whole / 60, " min");
  return concat(whole / 3600, " h ", whole / 60 % 60, " min");
}

// The end of a file's name says the most, so the start gives way.
std::string fit(const std::string& label, int width) {
  const int excess = static_cast<int>(label.size()) - width;
  if (excess <= 0) return label;
  return width > 3 ? "..." + label.substr(excess + 3) : "";
}

}  // namespace

ProgressBar::ProgressBar(std::string unit)
    : ProgressBar(std::cerr, logs_json() ? 0 : terminal_columns(STDERR_FILENO), std::move(unit)) {
  logged_ = logs_json();
}

ProgressBar::ProgressBar(std::ostream& out, int columns, std::string unit)
    : out_(out), columns_(columns), unit_(std::move(unit)) {}

ProgressBar::~ProgressBar() { end_line(); }

void ProgressBar::update(std::string_view label, uint64_t done, uint64_t total,
                         Clock::time_point now) {
  const bool first = !transfer_ || transfer_->label != label || done < transfer_->done;
  if (first) {
    end_line();
    transfer_ = Transfer{std::string(label), done, done, now, now};
  }
  const bool last = done >= total && transfer_->done < total;
  const auto interval = columns_ > 0 ? kRedrawInterval : kPlainLineInterval;
  transfer_->done = done;
  if (first || last || (done < total && now - transfer_->drawn >= interval)) draw(total, now);
}

std::string ProgressBar::amount_text(double amount) const {
  return unit_.empty() ? transfer_text(amount) : concat(std::llround(amount), ' ', unit_);
}

void ProgressBar::draw(uint64_t total, Clock::time_point now) {
  transfer_->drawn = now;
  const auto done = static_cast<double>(transfer_->done);
  const auto all = static_cast<double>(total);
  const double fraction = done >= all ? 1 : done / all;
  std::string figures = concat(static_cast<int>(100 * fraction), "% of ", amount_text(all));
  const double seconds = std::chrono::duration<double>(now - transfer_->started).count();
  const auto gained = static_cast<double>(transfer_->done - transfer_->done_at_start);
  if (seconds >= 0.5 && gained > 0) {
    figures += concat(", ", amount_text(gained / seconds), "/s");
    if (done < all)
      figures += concat(", ", duration_text((all - done) * seconds / gained), " left");
  }
  if (columns_ == 0) return print(concat(transfer_->label, ": ", figures));
  const auto filled = static_cast<size_t>(kBarWidth * fraction);
  figures =
      concat(" [", std::string(filled, '#'), std::string(kBarWidth - filled, '-'), "] ", figures);
  // A line that fills the terminal would wrap, and the next would not overwrite it.
  const int width = columns_ - 1;
  const std::string line =
      fit(transfer_->label, width - static_cast<int>(figures.size())) + figures;
  out_ << concat('\r', line.substr(0, width), "\x1b[K") << std::flush;
  line_open_ = true;
  if (done >= all) end_line();
}

void ProgressBar::print(std::string_view text) {
  if (logged_) return log_info(text);
  end_line();
  out_ << concat(text, '\n') << std::flush;
}

void ProgressBar::end_line() {
  if (line_open_) out_ << '\n' << std::flush;
  line_open_ = false;
}

}  // namespace shoal::cli
