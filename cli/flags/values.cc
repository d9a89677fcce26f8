#include "cli/flags/values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "engine/base/lower_case.h"

namespace shoal::cli {
namespace {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// Reads a number off the front of `text`.
template <typename T>
bool take_number(std::string_view& text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

std::string as_on_or_off(const std::string& word) {
  if (word == "true" || word == "yes" || word == "enabled" || word == "1") return "on";
  if (word == "false" || word == "no" || word == "disabled" || word == "0") return "off";
  return word;
}

// A slip adds, drops or changes a letter, or swaps two neighbours.
size_t count_slips(std::string_view from, std::string_view to) {
  std::vector<std::vector<size_t>> slips(from.size() + 1, std::vector<size_t>(to.size() + 1));
  std::iota(slips[0].begin(), slips[0].end(), 0);
  for (size_t i = 1; i <= from.size(); ++i) {
    slips[i][0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t changed = slips[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      slips[i][j] = std::min({changed, slips[i - 1][j] + 1, slips[i][j - 1] + 1});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        slips[i][j] = std::min(slips[i][j], slips[i - 2][j - 2] + 1);
      }
    }
  }
  return slips.back().back();
}

}  // namespace

int64_t parse_integer(std::string_view text, int64_t least, int64_t most) {
  std::string_view rest = trim(text);
  int64_t value = 0;
  if (!take_number(rest, value) || !rest.empty() || value < least || value > most) {
    fail("expected a whole number from ", least, " to ", most, ", not '", text, "'");
  }
  return value;
}

double parse_real(std::string_view text) {
  std::string_view rest = trim(text);
  double value = 0;
  if (!take_number(rest, value) || !rest.empty() || !std::isfinite(value)) {
    fail("expected a number such as 0.5, not '", text, "'");
  }
  return value;
}

bool parse_switch(std::string_view text) {
  const std::string word = as_on_or_off(lower_case(trim(text)));
  if (word != "on" && word != "off") fail("expected true or false, not '", text, "'");
  return word == "on";
}

std::string negate_switch(std::string_view text) { return parse_switch(text) ? "false" : "true"; }

uint64_t parse_size(std::string_view text) {
  std::string_view rest = trim(text);
  double bytes = 0;
  bool valid = take_number(rest, bytes);
  const std::string unit = lower_case(trim(rest));
  if (!unit.empty() && unit != "b") {
    const size_t prefix = std::string_view("kmgt").find(unit[0]);
    const std::string tail = unit.substr(1);
    valid = valid && prefix != std::string_view::npos &&
            (tail.empty() || tail == "i" || tail == "ib" || tail == "b");
    bytes *= std::pow(tail == "b" ? 1000.0 : 1024.0, static_cast<double>(prefix + 1));
  }
  if (!valid || std::isnan(bytes) || bytes < 0 || bytes >= 0x1p63) {
    fail("expected a size such as 8G or 512MiB, not '", text, "'");
  }
  return static_cast<uint64_t>(bytes);
}

size_t parse_choice(std::string_view text, std::span<const std::string> words) {
  const std::string wanted = lower_case(trim(text));
  std::string listed;
  for (size_t i = 0; i < words.size(); ++i) {
    if (lower_case(words[i]) == wanted || words[i] == as_on_or_off(wanted)) return i;
    listed += (i == 0 ? "" : i + 1 == words.size() ? " or " : ", ") + words[i];
  }
  fail("expected ", listed, ", not '", text, "'");
}

std::filesystem::path parse_path(std::string_view text) {
  const char* home = std::getenv("HOME");
  if (home == nullptr || !text.starts_with("~/")) return text;
  return concat(home, text.substr(1));
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const size_t length = std::min(text.find(','), text.size());
    if (const auto item = trim(text.substr(0, length)); !item.empty()) items.emplace_back(item);
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return items;
}

std::string suggestion(std::string_view word, std::span<const std::string> known) {
  constexpr size_t kLongestName = 64;
  if (word.size() > kLongestName) return "";
  // Two slips turn almost any short word into another.
  const size_t letters = word.size() - std::min(word.find_first_not_of('-'), word.size());
  const size_t most = letters < 2 ? 0 : letters < 6 ? 1 : 2;
  const auto slips = [&](const std::string& other) { return count_slips(word, other); };
  const auto nearest = std::ranges::min_element(known, {}, slips);
  if (nearest == known.end() || slips(*nearest) > most) return "";
  return concat(" (did you mean ", *nearest, "?)");
}

}  // namespace shoal::cli
