#include "coordinator/text/utf8.h"

#include <utility>

namespace shoal::utf8 {
namespace {

using Status = Character::Status;

constexpr char32_t kReplacement = 0xfffd;

}  // namespace

Character decode(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1, Status::kValid};
  if (lead < 0xc2 || lead > 0xf4) return {kReplacement, 1, Status::kInvalid};

  const uint32_t size = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  // The second byte's range rules out overlong forms, surrogates and codes above U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xbf;
  if (lead == 0xe0) low = 0xa0;
  if (lead == 0xed) high = 0x9f;
  if (lead == 0xf0) low = 0x90;
  if (lead == 0xf4) high = 0x8f;

  char32_t code = lead & (0x7fU >> size);
  for (uint32_t i = 1; i < size; ++i) {
    if (i == text.size()) return {kReplacement, i, Status::kIncomplete};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {kReplacement, i, Status::kInvalid};
    code = code << 6 | (byte & 0x3fU);
    low = 0x80;
    high = 0xbf;
  }
  return {code, size, Status::kValid};
}

std::string encode(char32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  const size_t size = 2 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  std::string bytes(size, 0);
  for (size_t i = size - 1; i > 0; --i, code >>= 6) {
    bytes[i] = static_cast<char>(0x80 | (code & 0x3f));
  }
  bytes[0] = static_cast<char>(0xff00U >> size | code);
  return bytes;
}

size_t valid_prefix(std::string_view bytes) {
  size_t size = 0;
  while (size < bytes.size()) {
    if (static_cast<uint8_t>(bytes[size]) < 0x80) {
      ++size;
      continue;
    }
    const Character next = decode(bytes.substr(size));
    if (next.status != Status::kValid) break;
    size += next.size;
  }
  return size;
}

std::string repair(std::string_view bytes) {
  Stream stream;
  std::string text = stream.push(bytes);
  text += stream.finish();
  return text;
}

std::string Stream::push(std::string_view bytes) {
  held_ += bytes;
  std::string_view rest = held_;
  std::string text;
  while (true) {
    const size_t valid = valid_prefix(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty()) break;
    const Character broken = decode(rest);
    if (broken.status == Status::kIncomplete) break;
    text += encode(kReplacement);
    rest.remove_prefix(broken.size);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string Stream::finish() {
  return std::exchange(held_, {}).empty() ? std::string() : encode(kReplacement);
}

}  // namespace shoal::utf8
