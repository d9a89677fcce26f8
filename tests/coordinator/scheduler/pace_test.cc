// Set scenes for the scheduler's speed and fairness.
#include <algorithm>

#include "tests/coordinator/scheduler/scenes.h"

namespace shoal::testing {
namespace {

using ::testing::Each;

double prefill_time(uint32_t stages, const ChunkCosts& costs, uint32_t tokens) {
  Simulation simulation(roomy(stages, costs));
  simulation.submit(request_of(tokens, 1));
  simulation.run();
  return simulation.now;
}

TEST(Prefill, FlowsThroughTheStagesTogether) {
  const auto gain = [](uint32_t stages, const ChunkCosts& costs, uint32_t tokens) {
    return prefill_time(1, costs, tokens) / prefill_time(stages, costs, tokens);
  };
  EXPECT_GT(gain(2, kMoe, 4096), 1.75);
  EXPECT_GT(gain(2, kDense, 4096), 1.85);
  EXPECT_GT(gain(2, kMoe, 512), 1.25);
  EXPECT_GT(gain(2, kDense, 512), 1.55);
  EXPECT_GT(gain(8, kMoe, 16384), 6);
  EXPECT_GE(gain(2, kMoe, 40), 1);
}

TEST(Prefill, IsAboutAsQuickAsWithTheBestFixedChunk) {
  for (const uint32_t stages : {2, 4, 16}) {
    for (const uint32_t tokens : {512, 4096}) {
      double best = 1e30;
      for (uint32_t chunk = 8; chunk <= 512; chunk += 8) {
        std::vector<double> ends(stages + 1);
        for (uint32_t first = 0; first < tokens; first += chunk) {
          const double work = kMoe.overhead + kMoe.work(first, std::min(tokens, first + chunk));
          for (uint32_t stage = 1; stage <= stages; ++stage) {
            ends[stage] = std::max(ends[stage], ends[stage - 1]) + work / stages;
          }
        }
        best = std::min(best, ends.back());
      }
      EXPECT_LT(prefill_time(stages, kMoe, tokens), 1.03 * best) << stages << " " << tokens;
    }
  }
}

TEST(Prefill, EndsSoonerWithChunksThatTaperWhereTheLastStageIsQuicker) {
  const auto time_with = [](double taper) {
    Simulation simulation(roomy(2, {.overhead = 20, .doubling_depth = 1e9, .taper = taper}));
    simulation.last_stage = 0.8;
    simulation.submit(request_of(2048, 1));
    simulation.run();
    return simulation.now;
  };
  // Even chunks end at (n + 0.8) * (2048 / n + 20) / 2, which is least for nine.
  EXPECT_NEAR(time_with(0), 1213, 6);
  EXPECT_LT(time_with(0.2), 1185);
}

TEST(Prefill, DoesNotTaperAtADepthWhereLaterStagesAreNoQuicker) {
  const auto first_over_late_chunk = [](double taper_loss) {
    Simulation simulation(
        roomy(2, {.overhead = 20, .doubling_depth = 1e9, .taper = 0.2, .taper_loss = taper_loss}));
    simulation.submit(request_of(2048, 1));
    simulation.run();
    return 1.0 * simulation.batches.front().rows() / simulation.batches.end()[-2].rows();
  };
  EXPECT_GT(first_over_late_chunk(0.2 / 32768), 2);
  EXPECT_NEAR(first_over_late_chunk(0.2 / 2048), 1, 0.05);
}

TEST(Prefill, OfSeveralPromptsTakesAboutAsLongAsOfOneWithAllTheirTokens) {
  constexpr ChunkCosts kCosts{.overhead = 70, .doubling_depth = 1e9};
  Simulation simulation(roomy(2, kCosts));
  for (uint32_t seed = 0; seed < 8; ++seed) simulation.submit(request_of(256, 1, seed));
  simulation.run();
  EXPECT_LT(simulation.now, 1.06 * prefill_time(2, kCosts, 2048));
}

TEST(Prefill, ChunksShrinkAsAttentionGrows) {
  Simulation simulation(roomy(4, {.overhead = 20, .doubling_depth = 2048}));
  simulation.submit(request_of(4096, 1));
  simulation.run();
  const std::vector<Batch>& chunks = simulation.batches;
  EXPECT_GT(chunks.front().rows(), 2 * chunks[chunks.size() - 2].rows());
}

TEST(Streams, SpreadOverTheStagesAndStaySpread) {
  for (const uint32_t stages : {2, 3, 4}) {
    Simulation simulation(roomy(stages, kDense));
    // They start bunched, and every other one leaves early.
    for (uint32_t index = 0; index < 6 * stages; ++index) {
      simulation.submit(request_of(2, index % 2 == 0 ? 200 : 20 + index, index));
    }
    simulation.run();
    std::vector<uint32_t> rows;
    for (uint32_t step = 60 * stages; step < 180 * stages; ++step) {
      rows.push_back(simulation.batches.at(step).rows());
    }
    EXPECT_THAT(rows, Each(3)) << stages << " stages";
    // With every stage busy, a token takes one pass of three rows.
    const std::vector<double>& times = simulation.transcripts[1].times;
    EXPECT_NEAR((times[170] - times[70]) / 100, kDense.overhead + 3, 0.1);
  }
}

TEST(Streams, AreNotStalledByALongPrompt) {
  Simulation simulation(roomy(2, kMoe));
  const RequestId stream = simulation.submit(request_of(10, 400));
  simulation.at(500, [&] { simulation.submit(request_of(8000, 1)); });
  simulation.run();
  const std::vector<double>& times = simulation.transcripts[stream].times;
  ASSERT_GT(times.back(), simulation.transcripts[stream + 1].times.at(0));
  for (size_t index = 1; index < times.size(); ++index) {
    ASSERT_LT(times[index] - times[index - 1], 5 * kMoe.overhead) << "token " << index;
  }
}

TEST(Fairness, AShortPromptPassesALongOne) {
  Simulation simulation(roomy(2, kMoe));
  simulation.submit(request_of(16000, 1));
  simulation.at(1000, [&] { simulation.submit(request_of(100, 1)); });
  simulation.run();
  EXPECT_LT(simulation.transcripts[2].times.at(0) - 1000, 0.1 * simulation.now);
}

// Keeps `clients` short requests live until the request `until` has ended, or for far too long.
void flood(Simulation& simulation, uint32_t clients, RequestId until,
           const GenerationRequest& request) {
  simulation.at(simulation.now + 10, [=, &simulation] {
    if (simulation.transcripts[until].finish || simulation.now > 2e5) return;
    const SchedulerStats stats = simulation.scheduler.stats();
    if (stats.running_requests + stats.waiting_requests <= clients) simulation.submit(request);
    flood(simulation, clients, until, request);
  });
}

TEST(Fairness, ShortPromptsDoNotStarveALongOne) {
  Simulation simulation(roomy(2, kDense));
  const RequestId id = simulation.submit(request_of(4000, 1));
  flood(simulation, 30, id, request_of(100, 1));
  simulation.run();
  EXPECT_LT(simulation.transcripts[id].times.at(0), 5 * prefill_time(2, kDense, 4000));
}

TEST(Fairness, SmallRequestsPassOneThatWaitsForTheWholePoolButNotForEver) {
  Simulation simulation(pipeline_of(2, 32, 8));
  const RequestId elder = simulation.submit(request_of(10, 100));
  const RequestId large = simulation.submit(request_of(1000, 24));
  flood(simulation, 5, large, request_of(10, 10));
  simulation.run();
  expect_right_answers(simulation, 1024);
  const double elder_end = simulation.transcripts[elder].times.back();
  EXPECT_LT(simulation.transcripts[large + 1].times.back(), elder_end);
  EXPECT_LT(simulation.transcripts[large].times.back(), elder_end + 2000);
}

TEST(FullPool, EverySequenceMayGrowToAllOfItWithoutThrashing) {
  constexpr uint32_t kRequests = 12;
  Simulation simulation(pipeline_of(2, 32, 8));
  for (uint32_t seed = 0; seed < kRequests; ++seed) {
    simulation.submit(request_of(20, UINT32_MAX, seed));
  }
  simulation.run();
  expect_right_answers(simulation, 1024);
  EXPECT_EQ(simulation.transcripts[kRequests].answer.size(), 1004);
  EXPECT_GT(simulation.scheduler.stats().preemptions, 0);
  EXPECT_LT(simulation.rows, 2 * kRequests * 1024);
}

}  // namespace
}  // namespace shoal::testing
