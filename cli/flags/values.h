// Reading the values that people type. Each function throws an Error that says what it expected.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/error.h"

namespace shoal::cli {

int64_t parse_integer(std::string_view text, int64_t least, int64_t most);
double parse_real(std::string_view text);
bool parse_switch(std::string_view text);
// "false" for a text that turns a switch on, and "true" for one that turns it off.
std::string negate_switch(std::string_view text);

// In bytes. K, M, G and T are powers of 1024, with or without "i" or "iB"; KB, MB, GB and TB are
// powers of 1000.
uint64_t parse_size(std::string_view text);

// The place of `text` among `words`. Any word for a switch's state stands for "on" or "off".
size_t parse_choice(std::string_view text, std::span<const std::string> words);

// Expands a leading "~/", which no shell has done for a config file or for --flag=~/path.
std::filesystem::path parse_path(std::string_view text);

// The items between commas, without the white space around them or the empty ones.
std::vector<std::string> split_list(std::string_view text);

// " (did you mean X?)" if one of `known` is a slip of the finger away from `word`, or else nothing.
std::string suggestion(std::string_view word, std::span<const std::string> known);

}  // namespace shoal::cli
