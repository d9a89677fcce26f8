// What every test binary may need: scratch folders, paths, and the rule for absent tools.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "engine/base/error.h"

namespace shoal::testing {

// A fresh folder, removed with all that is in it.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

std::filesystem::path source_dir();
std::filesystem::path build_dir();
std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view contents);
bool running_in_ci();

// Matches a callable that throws an Error whose message contains `text`.
inline auto fails_with(const std::string& text) {
  return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(text));
}

}  // namespace shoal::testing

// Ends a test that needs an absent tool: a visible skip for users, a failure under CI=true.
#define SHOAL_REQUIRE(present, what)                                        \
  do {                                                                      \
    if (present) break;                                                     \
    if (::shoal::testing::running_in_ci()) FAIL() << "missing: " << (what); \
    GTEST_SKIP() << "missing: " << (what);                                  \
  } while (false)
