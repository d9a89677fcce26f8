#include "coordinator/text/chat/marker_scanner.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace shoal {

size_t MarkerScanner::Matcher::after(size_t length, char next) const {
  while (length > 0 && marker[length] != next) length = borders[length];
  return marker[length] == next ? length + 1 : 0;
}

MarkerScanner::MarkerScanner(const std::vector<std::string>& markers) {
  for (const std::string& marker : markers) {
    if (marker.empty()) continue;
    Matcher matcher{marker, std::vector<size_t>(marker.size())};
    for (size_t length = 2; length < marker.size(); ++length) {
      matcher.borders[length] = matcher.after(matcher.borders[length - 1], marker[length - 1]);
    }
    matchers_.push_back(std::move(matcher));
  }
  std::ranges::sort(matchers_, std::greater(),
                    [](const Matcher& matcher) { return matcher.marker.size(); });
}

std::optional<std::string> MarkerScanner::scan(std::string_view& input, std::string& output) {
  while (!input.empty()) {
    held_ += input.front();
    input.remove_prefix(1);
    for (Matcher& matcher : matchers_) {
      matcher.matched = matcher.after(matcher.matched, held_.back());
      if (matcher.matched < matcher.marker.size()) continue;
      output.append(held_, 0, held_.size() - matcher.matched);
      reset();
      return matcher.marker;
    }
  }
  size_t in_doubt = 0;
  for (const Matcher& matcher : matchers_) in_doubt = std::max(in_doubt, matcher.matched);
  output.append(held_, 0, held_.size() - in_doubt);
  held_.erase(0, held_.size() - in_doubt);
  return std::nullopt;
}

void MarkerScanner::flush(std::string& output) {
  output += held_;
  reset();
}

void MarkerScanner::reset() {
  held_.clear();
  for (Matcher& matcher : matchers_) matcher.matched = 0;
}

}  // namespace shoal
