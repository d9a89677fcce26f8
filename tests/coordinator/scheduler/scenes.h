// What the tests that run a Simulation share.
#pragma once

#include <algorithm>

#include "tests/coordinator/scheduler/simulation.h"
#include "tests/support/support.h"

namespace shoal::testing {

// About what a CPU makes of a dense model and of a MoE.
inline constexpr ChunkCosts kDense{.overhead = 8, .doubling_depth = 16000};
inline constexpr ChunkCosts kMoe{.overhead = 45, .doubling_depth = 8000};

inline Pipeline roomy(uint32_t stages, const ChunkCosts& costs) {
  Pipeline pipeline = pipeline_of(stages, 1024, 64);
  pipeline.costs = costs;
  return pipeline;
}

inline void expect_right_answers(const Simulation& simulation, uint32_t context_tokens) {
  for (const auto& [id, transcript] : simulation.transcripts) {
    std::vector<Token> expected = expected_answer(transcript.request, context_tokens);
    if (transcript.finish == FinishReason::kCancelled ||
        transcript.error.ends_with("a stage failed")) {
      expected.resize(std::min(expected.size(), transcript.answer.size()));
    } else {
      ASSERT_FALSE(expected.empty());
      const bool ended = std::ranges::count(transcript.request.end_tokens, expected.back()) != 0;
      ASSERT_EQ(transcript.finish, ended ? FinishReason::kEndToken : FinishReason::kLength)
          << "request " << id << ": " << transcript.error;
    }
    ASSERT_EQ(transcript.answer, expected) << "request " << id;
  }
}

}  // namespace shoal::testing
