// Python's string operations. They count in characters, and every byte keeps its origin.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "coordinator/text/jinja/budget.h"
#include "coordinator/text/marked_text.h"

namespace shoal::jinja {

bool is_space(char32_t code);
bool is_printable(char32_t code);

size_t count_characters(std::string_view text);
// Where each character begins, and then the text's size.
std::vector<size_t> character_offsets(std::string_view text);

// As string_view::find, but linear whatever the needle.
size_t find(std::string_view text, std::string_view needle, size_t from = 0);

enum class Ends : uint8_t { kLeft, kRight, kBoth };

// Removes the given characters, or else white space. The result is a part of `text`.
std::string_view strip(std::string_view text, Ends ends,
                       std::optional<std::string_view> characters = std::nullopt);

// `part` is a view into `text`.
MarkedText part_of(const MarkedText& text, std::string_view part);

// These yield views into `text`, and make at most `limit` cuts.
std::vector<std::string_view> split(std::string_view text, std::string_view separator, size_t limit,
                                    Budget& budget);
std::vector<std::string_view> split_from_right(std::string_view text, std::string_view separator,
                                               size_t limit, Budget& budget);
std::vector<std::string_view> split_words(std::string_view text, size_t limit, Budget& budget);
std::vector<std::string_view> split_lines(std::string_view text, bool keep_ends, Budget& budget);

MarkedText replace(const MarkedText& text, std::string_view old, const MarkedText& replacement,
                   size_t limit, Budget& budget);

// The method `title` begins a word after any non-letter; the filter, after a space or a bracket.
enum class Case : uint8_t { kLower, kUpper, kCapitalized, kTitleMethod, kTitleFilter };

// One character for one, so ß stays as it is.
MarkedText change_case(const MarkedText& text, Case style);

}  // namespace shoal::jinja
