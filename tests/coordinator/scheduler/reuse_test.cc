// Set scenes for what later prompts find cached.
#include <algorithm>
#include <iterator>

#include "tests/coordinator/scheduler/scenes.h"

namespace shoal::testing {
namespace {

using ::testing::AllOf;
using ::testing::Gt;
using ::testing::Lt;

Pipeline hybrid(uint32_t snapshots = 64) {
  Pipeline pipeline = roomy(2, kMoe);
  pipeline.has_slot_state = true;
  pipeline.capacity.snapshots = snapshots;
  return pipeline;
}

// A prompt of messages, each given by its length and a seed. The gateway's landmarks are the first
// and last boundaries.
GenerationRequest chat_of(const std::vector<std::pair<uint32_t, uint64_t>>& messages,
                          uint32_t max_tokens = 1) {
  GenerationRequest chat{.max_tokens = max_tokens, .tenant = 0};
  for (const auto& [length, seed] : messages) {
    if (!chat.prompt.empty())
      chat.boundaries.push_back({static_cast<uint32_t>(chat.prompt.size())});
    std::ranges::copy(request_of(length, 1, seed).prompt, std::back_inserter(chat.prompt));
  }
  if (messages.size() > 1)
    chat.boundaries.front().landmark = chat.boundaries.back().landmark = true;
  return chat;
}

const Transcript& run_alone(Simulation& simulation, const GenerationRequest& request) {
  const RequestId id = simulation.submit(request);
  simulation.run();
  return simulation.transcripts[id];
}

uint32_t cached(Simulation& simulation, const GenerationRequest& request) {
  return run_alone(simulation, request).cached_tokens;
}

TEST(Reuse, GoesToTheTokenWithoutRecurrentStateAndToTheBoundaryWithIt) {
  for (const bool has_slot_state : {false, true}) {
    Simulation simulation(has_slot_state ? hybrid() : roomy(2, kMoe));
    GenerationRequest chat = chat_of({{1000, 1}, {100, 2}, {100, 3}, {100, 4}, {4, 5}});
    EXPECT_EQ(cached(simulation, chat), 0);
    EXPECT_EQ(cached(simulation, chat), has_slot_state ? 1300 : 1303);
    chat.prompt[1170] ^= 1;
    EXPECT_EQ(cached(simulation, chat), has_slot_state ? 1100 : 1170);
    // That left a snapshot where the two prompts part.
    chat.prompt[1170] ^= 2;
    EXPECT_EQ(cached(simulation, chat), 1170);
    chat.tenant = 1;
    EXPECT_EQ(cached(simulation, chat), 0);
    expect_right_answers(simulation, UINT32_MAX);
  }
}

TEST(Reuse, BoundariesAddNoSteps) {
  const auto steps = [](const GenerationRequest& request) {
    Simulation simulation(hybrid());
    run_alone(simulation, request);
    return simulation.batches.size();
  };
  EXPECT_EQ(steps(chat_of({200, {20, 1}})), steps(request_of(4000, 1)));
}

TEST(Reuse, AToolLoopGoesOnFromTheLastTokenGenerated) {
  Simulation simulation(hybrid());
  GenerationRequest chat = chat_of({{100, 1}, {4, 2}}, 50);
  std::ranges::copy(run_alone(simulation, chat).answer, std::back_inserter(chat.prompt));
  chat.prompt.resize(200);
  EXPECT_EQ(cached(simulation, chat), 153);
}

TEST(Reuse, KeepsEveryChunkThatACancelledRequestHadSent) {
  Simulation simulation(hybrid());
  const GenerationRequest chat = chat_of({{8000, 1}});
  const RequestId id = simulation.submit(chat);
  simulation.at(1000, [&] { simulation.scheduler.cancel(id); });
  simulation.run();
  const uint64_t sent = simulation.rows;
  ASSERT_THAT(sent, AllOf(Gt(2000), Lt(6000)));
  EXPECT_EQ(cached(simulation, chat), sent);
  expect_right_answers(simulation, UINT32_MAX);
}

TEST(Reuse, APreemptedRequestKeepsWhatItsElderDidNotNeed) {
  Simulation simulation(pipeline_of(1, 32, 2));
  simulation.submit(chat_of({{100, 1}}, 200));
  simulation.submit(chat_of({{700, 2}}, 300));
  simulation.run();
  ASSERT_GT(simulation.scheduler.stats().preemptions, 0);
  EXPECT_LT(simulation.rows, 1300 + 200);
}

TEST(Reuse, RequestsThatComeTogetherComputeAndHoldTheirPrefixOnce) {
  for (const bool has_slot_state : {false, true}) {
    // The pool has no room for two copies, and no boundary marks where they part.
    Pipeline pipeline = has_slot_state ? hybrid() : roomy(2, kMoe);
    pipeline.capacity.pages = 160;
    pipeline.context_tokens = 160 * kPageTokens;
    Simulation simulation(pipeline);
    for (uint64_t agent = 0; agent < 8; ++agent) {
      GenerationRequest chat = chat_of({{3000, 100}, {50, agent}}, 40);
      chat.boundaries.clear();
      simulation.submit(chat);
    }
    simulation.run();
    expect_right_answers(simulation, UINT32_MAX);
    EXPECT_EQ(simulation.rows, 3000 + 8 * (50 + 39));
    EXPECT_LT(simulation.transcripts[8].times.front(), simulation.transcripts[1].times.back());
  }
}

TEST(Reuse, ABusyConversationDoesNotEvictAnIdleOne) {
  Simulation simulation(hybrid(12));
  const GenerationRequest idle = chat_of({{500, 1}, {100, 2}, {4, 3}});
  run_alone(simulation, idle);
  std::vector<std::pair<uint32_t, uint64_t>> messages = {{500, 4}};
  for (uint64_t turn = 0; turn < 40; ++turn) {
    messages.emplace_back(60, 10 + turn);
    EXPECT_EQ(cached(simulation, chat_of(messages)), turn == 0 ? 0 : 499 + 60 * turn);
  }
  EXPECT_EQ(cached(simulation, idle), 600);
}

TEST(Reuse, ALongPromptsSnapshotsThinOutEvenly) {
  for (const uint32_t edit : {9000, 17000, 25000}) {
    Simulation simulation(hybrid(8));
    GenerationRequest chat = chat_of({{30000, 1}});
    run_alone(simulation, chat);
    chat.prompt.resize(edit);
    EXPECT_GT(cached(simulation, chat), edit - 7000);
  }
}

TEST(Reuse, TheLongestIdlePagesGoFirst) {
  Simulation simulation(pipeline_of(1, 30, 1));
  for (const uint64_t seed : {1, 2, 3, 1, 4}) run_alone(simulation, chat_of({{320, seed}}));
  EXPECT_EQ(cached(simulation, chat_of({{320, 1}})), 319);
  EXPECT_EQ(cached(simulation, chat_of({{320, 2}})), 0);
}

}  // namespace
}  // namespace shoal::testing
