#include "coordinator/gateway/api/lazy_text.h"

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/numbers.h"

namespace shoal::gateway {

void LazyText::add(std::string text) {
  constexpr size_t kSlice = 16 << 10;
  const size_t slices = ceil_div(text.size(), kSlice);
  count_held(text.capacity());
  add_each(slices,
           [text = std::move(text)](size_t index) { return text.substr(index * kSlice, kSlice); });
}

void LazyText::add_each(size_t count, std::function<std::string(size_t)> piece) {
  if (count > 0) runs_.push_back({count, std::move(piece)});
}

void LazyText::add_array(size_t count, std::function<Json(size_t)> item) {
  add("[");
  add_each(count, [item = std::move(item)](size_t index) {
    return (index > 0 ? "," : "") + serialize(item(index));
  });
  add("]");
}

std::string LazyText::take(size_t enough) {
  std::string text;
  while (text.size() < enough && !runs_.empty()) {
    Run& run = runs_.front();
    text += run.piece(run.taken);
    if (++run.taken == run.count) runs_.pop_front();
  }
  return text;
}

std::string open_at(const Json& object, const char* next_field) {
  std::string text = serialize(object);
  text.back() = ',';
  text += concat('"', next_field, "\":");
  return text;
}

}  // namespace shoal::gateway
