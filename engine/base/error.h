// How Shoal fails: bad input throws an Error, and only a broken invariant aborts.
#pragma once

#include <cerrno>
#include <source_location>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>

namespace shoal {

// Its message names the cause, and is fit to show to a user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return std::move(text).str();
}

template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

// Call straight after the system call that failed.
template <typename... Parts>
[[noreturn]] void fail_with_errno(const Parts&... parts) {
  const int code = errno;
  fail(parts..., ": ", std::generic_category().message(code));
}

[[noreturn]] void abort_on_broken_invariant(const char* promise, std::source_location where);

// For what no input can make false. Checked in every build.
inline void invariant(bool holds, const char* promise,
                      std::source_location where = std::source_location::current()) {
  if (!holds) abort_on_broken_invariant(promise, where);
}

}  // namespace shoal
