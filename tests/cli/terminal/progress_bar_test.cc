#include "cli/terminal/progress_bar.h"

#include <sstream>
#include <vector>

#include "cli/terminal/cluster_progress.h"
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

// A worker with 300 bytes of weights, and one with 100.
ClusterStatus two_workers(WorkerState first, double first_progress, WorkerState second,
                          double second_progress) {
  return {.workers = {{.address = "a",
                       .state = first,
                       .footprint = {.weights = 300},
                       .progress = first_progress},
                      {.address = "b",
                       .state = second,
                       .footprint = {.weights = 100},
                       .progress = second_progress}}};
}

std::string shown_for(const std::vector<ClusterStatus>& statuses) {
  std::ostringstream out;
  ProgressBar bar(out, 0);
  ClusterProgress progress(bar);
  for (const ClusterStatus& status : statuses) progress.show(status);
  return out.str();
}

TEST(ClusterProgress, CountsWhatIsSentAndThenWhatIsLoaded) {
  using enum WorkerState;
  // The first worker has a copy of its own, so nothing is sent to it.
  EXPECT_THAT(shown_for({two_workers(kConnecting, 0, kSpare, 0),
                         two_workers(kLoading, 0.25, kReceiving, 0.5),
                         two_workers(kLoading, 0.5, kLoading, 0.5),
                         two_workers(kReady, 0, kReady, 0), two_workers(kReady, 0, kReady, 0)}),
              ::testing::MatchesRegex("sending the weights: 50% of 100 B\n"
                                      "sending the weights: 100% of 100 B[^\n]*\n"
                                      "loading the model: 50% of 400 B\n"
                                      "loading the model: 100% of 400 B[^\n]*\n"));
}

TEST(ClusterProgress, SaysNothingOfALoadThatIsOverBetweenTwoLooks) {
  using enum WorkerState;
  EXPECT_EQ(shown_for({two_workers(kLoading, 0, kLoading, 0), two_workers(kReady, 0, kReady, 0)}),
            "");
}

}  // namespace
}  // namespace shoal::cli
