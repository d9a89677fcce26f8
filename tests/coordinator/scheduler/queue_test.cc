// Set scenes with more requests waiting than admission looks at.
#include "tests/coordinator/scheduler/scenes.h"

namespace shoal::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;

constexpr uint32_t kCrowd = 3 * WaitingQueue::kMostPassedOver;

TEST(LongQueue, RequestsThatLackPagesAllGetTheirTurnInOrder) {
  Simulation simulation(pipeline_of(2, 4, 8));
  for (uint32_t seed = 0; seed < kCrowd; ++seed) simulation.submit(request_of(100, 3, seed));
  simulation.run();
  expect_right_answers(simulation, UINT32_MAX);
  for (RequestId id = 1; id < kCrowd; ++id) {
    ASSERT_LT(simulation.transcripts[id].times.back(), simulation.transcripts[id + 1].times[0]);
  }
}

TEST(LongQueue, FollowersComputeTheirPrefixOnceThoughTheirLeaderIsCancelled) {
  Simulation simulation(roomy(2, kMoe));
  GenerationRequest request = request_of(3000, 1);
  request.tenant = 0;
  for (uint32_t index = 0; index < kCrowd; ++index) simulation.submit(request);
  simulation.at(500, [&] { simulation.scheduler.cancel(1); });
  simulation.run();
  expect_right_answers(simulation, UINT32_MAX);
  EXPECT_LT(simulation.rows, 2 * 3000);
}

TEST(LongQueue, ThoseThatHaveOutgrownTheContextAreInNobodysWay) {
  Simulation simulation(pipeline_of(1, 8, 4));
  simulation.begin_epoch(pipeline_of(1, 1, 4), /*full_context=*/256);
  for (uint32_t seed = 0; seed < kCrowd; ++seed) simulation.submit(request_of(40, 1, seed));
  const RequestId small = simulation.submit(request_of(5, 5));
  simulation.at(1000, [&] {
    EXPECT_TRUE(simulation.transcripts[small].finish);
    EXPECT_EQ(simulation.scheduler.stats().waiting_requests, kCrowd);
    simulation.begin_epoch(pipeline_of(1, 8, 4));
  });
  simulation.run();
  expect_right_answers(simulation, 256);
}

TEST(LongQueue, ACancelledRequestLetsAdmissionLookOneFurther) {
  Scheduler scheduler(kVocabulary);
  scheduler.begin_epoch(1, pipeline_of(1, 5, 4));
  RequestId id = 0;
  while (id < 1 + WaitingQueue::kMostPassedOver) scheduler.submit(++id, request_of(100, 3));
  scheduler.submit(++id, request_of(5, 5));
  scheduler.next_step();
  EXPECT_EQ(scheduler.stats().running_requests, 1);
  scheduler.cancel(7);
  scheduler.next_step();
  EXPECT_EQ(scheduler.stats().running_requests, 2);
}

TEST(LongQueue, OnlyARequestThatStartsIsAskedAMaskFor) {
  Scheduler scheduler(kVocabulary);
  scheduler.begin_epoch(1, pipeline_of(1, 8, 1));
  for (RequestId id = 1; id <= kCrowd; ++id) {
    scheduler.submit(id, {.prompt = {4}, .constraint = fake_constraint()});
  }
  EXPECT_THAT(scheduler.take_mask_requests(), ElementsAre(Field(&MaskRequest::request, 1)));
  scheduler.cancel(1);
  EXPECT_THAT(scheduler.take_mask_requests(), ElementsAre(Field(&MaskRequest::request, 2)));
}

TEST(LongQueue, KnowsItsLongestSequence) {
  Scheduler scheduler(kVocabulary);
  scheduler.begin_epoch(1, pipeline_of(1, 1, 1), /*full_context=*/256);
  for (RequestId id = 0; const uint32_t length : {3, 20, 20, 100}) {
    scheduler.submit(++id, request_of(length, 5));
  }
  scheduler.next_step();
  for (RequestId id = 4; const uint32_t longest : {100, 20, 20, 3}) {
    EXPECT_EQ(scheduler.stats().longest_sequence, longest);
    scheduler.cancel(id--);
  }
  EXPECT_EQ(scheduler.stats().longest_sequence, 0);
}

}  // namespace
}  // namespace shoal::testing
