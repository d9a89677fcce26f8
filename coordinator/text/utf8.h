#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace shoal::utf8 {

struct Character {
  enum class Status : uint8_t { kValid, kInvalid, kIncomplete };

  char32_t code;  // U+FFFD unless valid
  uint32_t size;  // in bytes, at least one; if not valid, of the longest part that might have been
  Status status;
};

// The first character of `text`, which is not empty.
Character decode(std::string_view text);
std::string encode(char32_t code);

// The length of the longest prefix that is whole, valid characters.
size_t valid_prefix(std::string_view bytes);

// With U+FFFD for whatever is not UTF-8, so that it is fit for JSON.
std::string repair(std::string_view bytes);

// Repairs bytes that arrive in pieces, holding a split character until it is whole.
class Stream {
 public:
  std::string push(std::string_view bytes);
  std::string finish();

 private:
  std::string held_;
};

}  // namespace shoal::utf8
