// Standard input as a part of a question, as in `git diff | shoal chat -p "Review this"`.
#pragma once

#include <string>

namespace shoal::cli {

// Whether standard input is a file, a pipe or a socket. Ask before opening anything, which would
// take its place if it is closed.
bool has_piped_input();

// All of that input, or nothing if it is only a silent pipe that this program's launcher holds.
// Throws an Error if it is not text, or is more than a request can hold.
std::string read_piped_input();

}  // namespace shoal::cli
