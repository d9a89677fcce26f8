#include "cli/client/piped_input.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <ios>
#include <string_view>
#include <system_error>
#include <utility>

#include "cli/flags/text_file.h"
#include "cli/terminal/logging.h"
#include "coordinator/gateway/http/http_server.h"
#include "engine/base/error.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kPatience{5};
constexpr std::chrono::milliseconds kForEver{-1};
constexpr size_t kMostBytes = gateway::HttpLimits::kMaxBodyBytes;

// Whether bytes, or the end, came in time.
bool wait_for_input(std::chrono::milliseconds timeout) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return poll(&input, 1, static_cast<int>(timeout.count())) != 0;
}

// The number after `label` in one of /proc's files; zero if there is none to read.
int number_in(const fs::path& file, std::string_view label, int base) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label)) return std::stoi(line.substr(label.size()), nullptr, base);
  }
  return 0;
}

// `process` is a folder of /proc, and `pipe` what the link of a descriptor there says.
bool writes_to(const fs::path& process, const fs::path& pipe) {
  std::error_code error;
  for (fs::directory_iterator entry(process / "fd", error), end; entry != end;
       entry.increment(error)) {
    if (fs::read_symlink(entry->path(), error) != pipe) continue;
    const int flags = number_in(process / "fdinfo" / entry->path().filename(), "flags:", 8);
    if ((flags & O_ACCMODE) != O_RDONLY) return true;
  }
  return false;
}

// In a shell's pipeline a sibling writes, and closes the pipe when it is done, however late that
// is. An editor, an agent or a CI runner holds the writing end itself, or gives a socket, and may
// never write or close.
bool comes_from_launcher() {
  std::error_code error;
  if (fs::is_socket("/proc/self/fd/0", error)) return true;
  const fs::path pipe = fs::read_symlink("/proc/self/fd/0", error);
  if (error) return false;
  for (pid_t ancestor = getpid(); ancestor != 0;) {
    const fs::path process = concat("/proc/", ancestor);
    if (writes_to(process, pipe)) return true;
    ancestor = number_in(process / "status", "PPid:", 10);
  }
  return false;
}

std::string read_to_end() {
  std::string bytes;
  std::array<char, 1 << 16> piece{};
  while (bytes.size() <= kMostBytes) {
    // A launcher may have left the descriptor non-blocking.
    wait_for_input(kForEver);
    const ssize_t count = read(STDIN_FILENO, piece.data(), piece.size());
    if (count == 0) return bytes;
    if (count > 0) {
      bytes.append(piece.data(), count);
    } else if (errno != EINTR && errno != EAGAIN) {
      fail_with_errno("cannot read standard input");
    }
  }
  fail("standard input has more than the ", kMostBytes >> 20, " MiB that a request can hold");
}

}  // namespace

bool has_piped_input() {
  struct stat input{};
  if (fstat(STDIN_FILENO, &input) != 0) return false;
  return S_ISREG(input.st_mode) || S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode);
}

std::string read_piped_input() {
  if (!wait_for_input(kPatience)) {
    if (comes_from_launcher()) {
      log_notice(concat("asking without standard input, which was silent for ", kPatience.count(),
                        " s; put `cat |` before this command to wait for it"));
      return "";
    }
    log_notice(
        "waiting for standard input, which is part of the question; </dev/null leaves it out");
  }
  std::string text = as_text(read_to_end(), "standard input");
  if (text.find('\0') != std::string::npos) fail("standard input is not text: it has a zero byte");
  return text;
}

}  // namespace shoal::cli
