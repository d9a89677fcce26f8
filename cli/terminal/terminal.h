// Writing for people, on a terminal or off one.
#pragma once

#include <string>
#include <string_view>

namespace shoal::cli {

// Moves to the start of the line and empties it.
inline constexpr std::string_view kEraseLine = "\r\x1b[K";

// The width of the terminal that `descriptor` leads to; zero if there is none, or it is too plain
// for escape sequences.
int terminal_columns(int descriptor);

// For text from a model or a server, which must not command the terminal. Control characters, but
// for newlines and tabs, become their pictures, such as U+241B for an escape.
std::string printable(std::string_view text);

// Writes `text` to standard error, made printable, and dim if that is a terminal.
void print_aside(std::string_view text);

}  // namespace shoal::cli
