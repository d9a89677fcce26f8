#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/chat/marker_scanner.h"

namespace shoal {

// Passes an answer on up to its first stop string. Silent text can be a stop string or a part of
// one, but is otherwise left out. For one thread at a time.
class StopFilter {
 public:
  StopFilter(std::vector<std::string> stops, bool keeps_stop);

  // `text` is whole characters. After a stop string it does nothing.
  void push(std::string_view text, bool silent, std::string& content);
  // Appends what was held back, for no stop string can run on from here.
  void flush(std::string& content);

  const std::optional<std::string>& found() const { return found_; }

 private:
  void release(std::string_view text, std::string& content);

  MarkerScanner scanner_;
  bool keeps_stop_;
  std::deque<bool> silent_;  // of each byte that the scanner holds
  std::optional<std::string> found_;
};

}  // namespace shoal
