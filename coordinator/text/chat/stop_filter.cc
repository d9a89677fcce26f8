#include "coordinator/text/chat/stop_filter.h"

#include <utility>

#include "coordinator/text/utf8.h"

namespace shoal {
namespace {

// A marker made of whole characters can only hold back, or cut at, whole characters.
std::vector<std::string> repaired(std::vector<std::string> markers) {
  for (std::string& marker : markers) marker = utf8::repair(marker);
  return markers;
}

}  // namespace

StopFilter::StopFilter(std::vector<std::string> stops, bool keeps_stop)
    : scanner_(repaired(std::move(stops))), keeps_stop_(keeps_stop) {}

void StopFilter::push(std::string_view text, bool silent, std::string& content) {
  if (found_) return;
  silent_.insert(silent_.end(), text.size(), silent);
  std::string passed;
  found_ = scanner_.scan(text, passed);
  release(passed, content);
  if (found_ && keeps_stop_) content += *found_;
}

void StopFilter::flush(std::string& content) {
  std::string held;
  scanner_.flush(held);
  release(held, content);
}

void StopFilter::release(std::string_view text, std::string& content) {
  for (const char byte : text) {
    if (!silent_.front()) content += byte;
    silent_.pop_front();
  }
}

}  // namespace shoal
