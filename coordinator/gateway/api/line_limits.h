#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace shoal::gateway {

// llama-server's ways to end a completion at a line, which editors use to keep suggestions short.
// Each choice has a copy of its own.
class LineLimits {
 public:
  LineLimits() = default;
  // The text ends before a line that is indented less, and with the first line break after so long.
  LineLimits(uint32_t least_indent, std::optional<double> seconds)
      : least_indent_(least_indent), seconds_(seconds) {}

  // Takes more of the text, which came so long after its first token, and cuts off what is past
  // the end.
  void apply(std::string& more, double elapsed_seconds) {
    for (size_t size = 0; size < more.size(); ++size) {
      const char byte = more[size];
      const bool is_indent = indent_ && (byte == ' ' || byte == '\t');
      reached_ |= indent_ && !is_indent && *indent_ < least_indent_;
      if (reached_) return more.resize(size);
      indent_ = is_indent ? std::optional(*indent_ + 1) : std::nullopt;
      if (byte != '\n') continue;
      indent_ = 0;
      reached_ = seconds_ && elapsed_seconds > *seconds_;
    }
  }

  bool reached() const { return reached_; }

 private:
  uint32_t least_indent_ = 0;
  std::optional<double> seconds_;
  std::optional<uint32_t> indent_;  // of a new line, until its text begins
  bool reached_ = false;
};

}  // namespace shoal::gateway
