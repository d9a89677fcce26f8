#include "coordinator/text/jinja/strings.h"

#include <algorithm>
#include <cstring>
#include <locale>
#include <string>

#include "coordinator/text/utf8.h"

namespace shoal::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr size_t kStepsPerPart = 4;

const std::ctype<wchar_t>& character_tables() {
  static const std::locale locale = [] {
    try {
      return std::locale("C.UTF-8");
    } catch (const std::runtime_error&) {
      return std::locale::classic();
    }
  }();
  return std::use_facet<std::ctype<wchar_t>>(locale);
}

bool begins_character(char byte) { return (static_cast<uint8_t>(byte) & 0xc0) != 0x80; }

std::string_view first_character(std::string_view text) {
  size_t size = 1;
  while (size < text.size() && !begins_character(text[size])) ++size;
  return text.substr(0, size);
}

std::string_view last_character(std::string_view text) {
  size_t begin = text.size() - 1;
  while (begin > 0 && !begins_character(text[begin])) --begin;
  return text.substr(begin);
}

bool ends_line(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

// The offset of the first character that satisfies `wanted`, or else the text's size.
size_t find_character(std::string_view text, bool (*wanted)(char32_t)) {
  size_t at = 0;
  while (at < text.size()) {
    const utf8::Character next = utf8::decode(text.substr(at));
    if (wanted(next.code)) break;
    at += next.size;
  }
  return at;
}

bool is_upper_after(char32_t previous, Case style) {
  switch (style) {
    case Case::kLower:
      return false;
    case Case::kUpper:
      return true;
    case Case::kCapitalized:
      return previous == 0;
    case Case::kTitleMethod:
      return !character_tables().is(std::ctype_base::upper | std::ctype_base::lower,
                                    static_cast<wchar_t>(previous));
    case Case::kTitleFilter:
      break;
  }
  return previous == 0 || is_space(previous) ||
         std::u32string_view(U"-({[<").find(previous) != kNotFound;
}

}  // namespace

bool is_space(char32_t code) {
  return code == ' ' || code == '\t' || ends_line(code) || code == 0x1f || code == 0xa0 ||
         code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x202f || code == 0x205f ||
         code == 0x3000;
}

bool is_printable(char32_t code) {
  if (code < 0x80) return code >= ' ' && code != 0x7f;
  // The C library counts spaces, format characters and private use as printable; Python does not.
  const bool invisible = code == 0xad || (code >= 0x200b && code <= 0x200f) ||
                         (code >= 0x202a && code <= 0x202e) || (code >= 0x2060 && code <= 0x206f) ||
                         (code >= 0xe000 && code <= 0xf8ff) || code == 0xfeff || code >= 0xf0000;
  return !invisible && !is_space(code) &&
         character_tables().is(std::ctype_base::print, static_cast<wchar_t>(code));
}

size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, begins_character);
}

std::vector<size_t> character_offsets(std::string_view text) {
  std::vector<size_t> offsets;
  for (size_t at = 0; at < text.size(); ++at) {
    if (begins_character(text[at])) offsets.push_back(at);
  }
  offsets.push_back(text.size());
  return offsets;
}

size_t find(std::string_view text, std::string_view needle, size_t from) {
  const void* found = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : kNotFound;
}

std::string_view strip(std::string_view text, Ends ends,
                       std::optional<std::string_view> characters) {
  const auto goes = [&](std::string_view character) {
    return characters ? characters->find(character) != kNotFound
                      : is_space(utf8::decode(character).code);
  };
  while (ends != Ends::kRight && !text.empty() && goes(first_character(text))) {
    text.remove_prefix(first_character(text).size());
  }
  while (ends != Ends::kLeft && !text.empty() && goes(last_character(text))) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

MarkedText part_of(const MarkedText& text, std::string_view part) {
  const size_t begin = part.data() - text.str().data();
  return text.slice(begin, begin + part.size());
}

std::vector<std::string_view> split(std::string_view text, std::string_view separator, size_t limit,
                                    Budget& budget) {
  if (separator.empty()) fail("cannot split at an empty separator");
  std::vector<std::string_view> parts;
  while (parts.size() < limit) {
    const size_t at = find(text, separator);
    if (at == kNotFound) break;
    budget.spend(kStepsPerPart);
    parts.push_back(text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  parts.push_back(text);
  return parts;
}

std::vector<std::string_view> split_from_right(std::string_view text, std::string_view separator,
                                               size_t limit, Budget& budget) {
  const std::string mirror(text.rbegin(), text.rend());
  std::vector<std::string_view> parts =
      split(mirror, std::string(separator.rbegin(), separator.rend()), limit, budget);
  for (std::string_view& part : parts) {
    part = text.substr(text.size() - (part.data() - mirror.data()) - part.size(), part.size());
  }
  std::ranges::reverse(parts);
  return parts;
}

std::vector<std::string_view> split_words(std::string_view text, size_t limit, Budget& budget) {
  std::vector<std::string_view> words;
  for (text = strip(text, Ends::kLeft); !text.empty(); text = strip(text, Ends::kLeft)) {
    budget.spend(kStepsPerPart);
    const size_t size = words.size() < limit ? find_character(text, is_space) : text.size();
    words.push_back(text.substr(0, size));
    text.remove_prefix(size);
  }
  return words;
}

std::vector<std::string_view> split_lines(std::string_view text, bool keep_ends, Budget& budget) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    budget.spend(kStepsPerPart);
    const size_t size = find_character(text, ends_line);
    const std::string_view rest = text.substr(size);
    size_t end = size;
    if (!rest.empty()) end += rest.starts_with("\r\n") ? 2 : utf8::decode(rest).size;
    lines.push_back(text.substr(0, keep_ends ? end : size));
    text.remove_prefix(end);
  }
  return lines;
}

MarkedText replace(const MarkedText& text, std::string_view old, const MarkedText& replacement,
                   size_t limit, Budget& budget) {
  const std::string_view whole = text.str();
  MarkedText result;
  size_t done = 0;
  for (size_t count = 0; count < limit; ++count) {
    size_t at = find(whole, old, done);
    if (old.empty() && count > 0) {  // it occurs once between every two characters
      at = done < whole.size() ? done + first_character(whole.substr(done)).size() : kNotFound;
    }
    if (at == kNotFound) break;
    budget.spend_bytes(replacement.size());
    result.append(text, done, at);
    result.append(replacement);
    done = at + old.size();
  }
  result.append(text, done, whole.size());
  return result;
}

MarkedText change_case(const MarkedText& text, Case style) {
  const std::ctype<wchar_t>& tables = character_tables();
  MarkedText result;
  char32_t previous = 0;
  text.for_each_run([&](std::string_view run, Origin origin) {
    while (!run.empty()) {
      const utf8::Character next = utf8::decode(run);
      const auto wide = static_cast<wchar_t>(next.code);
      const bool upper = is_upper_after(previous, style);
      result.append(utf8::encode(upper ? tables.toupper(wide) : tables.tolower(wide)), origin);
      previous = next.code;
      run.remove_prefix(next.size);
    }
  });
  return result;
}

}  // namespace shoal::jinja
