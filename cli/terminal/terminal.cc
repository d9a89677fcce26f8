#include "cli/terminal/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "coordinator/text/utf8.h"

namespace shoal::cli {
namespace {

constexpr char32_t kControlPictures = 0x2400;
constexpr char32_t kReplacement = 0xfffd;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

char32_t harmless(char32_t code) {
  if (code == '\n' || code == '\t') return code;
  if (code < ' ') return kControlPictures + code;
  // Terminals take U+009B, for one, as the start of a sequence.
  return code >= 0x7f && code <= 0x9f ? kReplacement : code;
}

}  // namespace

int terminal_columns(int descriptor) {
  winsize size{};
  if (environment("TERM") == "dumb" || ioctl(descriptor, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const utf8::Character character = utf8::decode(text);
    if (character.code != '\r') result += utf8::encode(harmless(character.code));
    text.remove_prefix(character.size);
  }
  return result;
}

void print_aside(std::string_view text) {
  if (text.empty()) return;
  // Each piece ends its own dimming, so that no signal can leave the terminal dim.
  const bool dim = terminal_columns(STDERR_FILENO) > 0 && environment("NO_COLOR").empty();
  std::cerr << (dim ? "\x1b[2m" + printable(text) + "\x1b[22m" : printable(text));
}

}  // namespace shoal::cli
