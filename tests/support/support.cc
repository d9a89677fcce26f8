#include "tests/support/support.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace shoal::testing {

TempDir::TempDir() {
  std::string name = std::filesystem::temp_directory_path() / "shoal-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_with_errno("cannot create ", name);
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path source_dir() { return SHOAL_SOURCE_DIR; }

std::filesystem::path build_dir() { return SHOAL_BUILD_DIR; }

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot read ", path.string());
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

void write_file(const std::filesystem::path& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << contents << std::flush)) fail("cannot write ", path.string());
}

bool running_in_ci() {
  const char* value = std::getenv("CI");
  return value != nullptr && std::string_view(value) == "true";
}

}  // namespace shoal::testing
