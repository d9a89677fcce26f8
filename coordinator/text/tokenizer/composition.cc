#include "coordinator/text/tokenizer/composition.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

#include "coordinator/text/utf8.h"

namespace shoal {
namespace {

// The library orders a run of marks in quadratic time.
constexpr size_t kMostMarks = 64;

// Nothing before U+0300, whose first byte this is, changes or joins what precedes it.
constexpr uint8_t kFirstUnstableByte = 0xcc;

bool is_unstable(char byte) { return static_cast<uint8_t>(byte) >= kFirstUnstableByte; }

bool is_mark(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC;
}

// Of one valid character and the unstable ones after it, which can be composed by themselves.
size_t cluster_size(std::string_view text) {
  size_t size = utf8::decode(text).size;
  for (size_t marks = 0; size < text.size() && is_unstable(text[size]) && marks < kMostMarks;) {
    const utf8::Character next = utf8::decode(text.substr(size));
    if (next.status != utf8::Character::Status::kValid) break;
    marks = is_mark(next.code) ? marks + 1 : 0;
    size += next.size;
  }
  return size;
}

void append_composed(std::string_view valid, std::string& out) {
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(valid.data()), std::ssize(valid),
                   &bytes, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  if (size < 0) throw std::bad_alloc();
  out.append(reinterpret_cast<const char*>(bytes), size);
}

}  // namespace

bool may_compose(std::string_view text) { return std::ranges::any_of(text, is_unstable); }

std::string compose(std::string_view text) {
  std::string composed;
  composed.reserve(text.size());
  while (!text.empty()) {
    const utf8::Character first = utf8::decode(text);
    const bool is_valid = first.status == utf8::Character::Status::kValid;
    const std::string_view cluster = text.substr(0, is_valid ? cluster_size(text) : first.size);
    if (is_valid && may_compose(cluster)) {
      append_composed(cluster, composed);
    } else {
      composed += cluster;
    }
    text.remove_prefix(cluster.size());
  }
  return composed;
}

}  // namespace shoal
