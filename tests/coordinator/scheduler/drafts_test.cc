// Set scenes for when drafts are sent.

#include "tests/coordinator/scheduler/scenes.h"

namespace shoal::testing {
namespace {

struct Decoding {
  double time = 0;
  uint32_t guesses = 0;
};

// Of streams that mostly repeat themselves, or that never do.
Decoding decode(uint32_t stages, const Capacity& drafts, uint32_t streams, bool repeats) {
  Pipeline pipeline = roomy(stages, kDense);
  pipeline.capacity.step_outputs = 512;
  pipeline.capacity.draft_tokens = drafts.draft_tokens;
  pipeline.capacity.mtp = drafts.mtp;
  pipeline.draft_costs.row = pipeline.draft_costs.deep_row = 1 / (kDense.overhead + 1);
  Simulation simulation(pipeline);
  for (uint32_t seed = 0; seed < streams; ++seed) {
    GenerationRequest request = request_of(10, streams == 1 ? 1000 : 100, seed);
    if (repeats) request.sampling.temperature = 0;
    simulation.submit(request);
  }
  simulation.run();
  expect_right_answers(simulation, UINT32_MAX);
  return {simulation.now, simulation.transcripts[1].guesses};
}

constexpr Capacity kNgrams{.draft_tokens = 32};
constexpr Capacity kMtp{.draft_tokens = 3, .mtp = true};

TEST(Drafts, GainWhereTheyAreRightAndMoreInPieces) {
  const double plain = decode(1, {}, 1, true).time;
  EXPECT_GT(plain / decode(1, kMtp, 1, true).time, 2.3);
  EXPECT_GT(plain / decode(1, kNgrams, 1, true).time, 1.5);
  EXPECT_LT(decode(4, kNgrams, 1, true).time, 0.95 * decode(1, kNgrams, 1, true).time);
}

TEST(Drafts, CostNextToNothingWhereTheyAreWrongOrTheStagesAreBusy) {
  for (const Capacity& drafts : {kNgrams, kMtp}) {
    EXPECT_LT(decode(2, drafts, 1, false).time, 1.02 * decode(2, {}, 1, false).time);
    EXPECT_LT(decode(1, drafts, 64, true).time, 1.02 * decode(1, {}, 64, true).time);
    EXPECT_LT(decode(1, drafts, 64, true).guesses, 10);
  }
}

}  // namespace
}  // namespace shoal::testing
