#include "cli/progress_bar.h"

#include <sstream>

#include "tests/support/support.h"

namespace shoal::cli {
namespace {

using namespace std::chrono_literals;

constexpr ProgressBar::Clock::time_point kStart;

TEST(ProgressBar, PrintsFewPlainLinesOffATerminal) {
  std::ostringstream out;
  ProgressBar bar(out, 0);
  // A resumed transfer: what was there already does not count towards the speed.
  for (uint64_t second = 0; second <= 8; ++second) {
    bar.update("a.gguf", (2 + second) * 1'000'000, 10'000'000, kStart + second * 1s);
  }
  EXPECT_EQ(out.str(),
            "a.gguf: 20% of 10.0 MB\n"
            "a.gguf: 70% of 10.0 MB, 1.0 MB/s, 3 s left\n"
            "a.gguf: 100% of 10.0 MB, 1.0 MB/s\n");
}

TEST(ProgressBar, RedrawsInPlaceWithinTheTerminal) {
  std::ostringstream out;
  ProgressBar bar(out, 50);
  bar.update("a-very-long-name-Q8_0.gguf", 50, 100, kStart);
  bar.update("a-very-long-name-Q8_0.gguf", 51, 100, kStart + 1ms);
  bar.print("note");
  bar.update("b", 0, 0, kStart + 2ms);
  EXPECT_EQ(out.str(),
            "\r...-Q8_0.gguf [##########----------] 50% of 100 B\x1b[K\nnote\n"
            "\rb [####################] 100% of 0 B\x1b[K\n");
}

}  // namespace
}  // namespace shoal::cli
