#include "tests/support/models.h"

#include <cstdio>
#include <iomanip>

#include "tests/support/support.h"

namespace shoal::testing {
namespace {

std::string shell_word(const std::string& text) {
  std::string word = " '";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + '\'';
}

std::filesystem::path require_python() {
  // A sanitizer's build folder has no environment of its own.
  std::filesystem::path python = source_dir() / "build/venv/bin/python";
  if (std::filesystem::exists(python)) return python;
  [&] { SHOAL_REQUIRE(false, python.string() + ", which ./run test sets up"); }();
  // GoogleTest takes this to mean that the test is over and its result already reported.
  throw ::testing::AssertionException({::testing::TestPartResult::kSkip, __FILE__, __LINE__, ""});
}

std::filesystem::path generate(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"--cache", build_dir() / "test-models"});
  const std::string line = run_python("tests.models", arguments);
  return line.substr(0, line.find('\n'));
}

}  // namespace

std::string run_python(const std::string& module, const std::vector<std::string>& arguments) {
  std::string command = "cd" + shell_word(source_dir()) + " &&" + shell_word(require_python()) +
                        " -m" + shell_word(module);
  for (const std::string& argument : arguments) command += shell_word(argument);

  FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) fail_with_errno("cannot run ", command);
  std::string output;
  for (int byte = 0; (byte = getc(pipe)) != EOF;) output += static_cast<char>(byte);
  if (pclose(pipe) != 0) fail("this failed: ", command);
  return output;
}

std::filesystem::path test_model(const std::string& name) { return generate({"gguf", name}); }

std::filesystem::path test_checkpoint(const std::string& architecture) {
  return generate({"checkpoint", architecture});
}

std::filesystem::path scripted_model(const std::vector<std::string>& pieces) {
  std::vector<std::string> arguments = {"scripted"};
  for (const std::string& piece : pieces) {
    std::string& hex = arguments.emplace_back();
    for (const unsigned char byte : piece) {
      hex += concat(std::hex, std::setfill('0'), std::setw(2), static_cast<int>(byte));
    }
  }
  return generate(arguments);
}

}  // namespace shoal::testing
