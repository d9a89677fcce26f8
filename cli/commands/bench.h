// Measuring how fast a Generator prefills and decodes. Times are in seconds.
#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <vector>

#include "coordinator/scheduler/generation.h"

namespace shoal::cli {

struct BenchTest {
  enum class Phase : uint8_t { kPrefill, kDecode };

  Phase phase = Phase::kPrefill;
  uint32_t tokens = 0;  // that are timed, in each request
  uint32_t depth = 0;   // tokens before those
  uint32_t concurrency = 1;

  // Decoding needs a token to start from.
  uint32_t prompt_tokens() const { return depth + (phase == Phase::kPrefill ? tokens : 1); }
  // The least context that each request needs.
  uint32_t sequence_tokens() const {
    return prompt_tokens() + 1 + (phase == Phase::kDecode ? tokens : 0);
  }
};

// When things happened to one request.
struct Trace {
  struct Progress {
    uint32_t tokens = 0;
    double time = 0;
  };

  double submitted = 0;
  std::vector<Progress> prefilled;
  std::vector<double> tokens;
  uint32_t cached_tokens = 0;
};

struct Measurements {
  std::vector<double> tokens_per_second;  // of all requests together, in each repetition
  std::vector<double> first_token_seconds;
  std::vector<double> inter_token_seconds;
  std::vector<uint32_t> cached_tokens;  // of each request

  // Of one repetition's requests, which have all they need: see `is_complete`.
  void add(const BenchTest& test, std::span<const Trace> traces);
};

// Streams are timed only while all of them decode, so the early ones must go on for longer.
bool is_complete(const BenchTest& test, std::span<const Trace> traces);

// Sends a different random prompt in every request, but for each stream's tokens before the depth,
// which it leaves in the prefix cache. The generator must outlive it.
class Bench {
 public:
  Bench(Generator& generator, uint32_t vocabulary)
      : generator_(generator), vocabulary_(vocabulary) {}

  // Throws an Error if a request fails or runs out of context.
  Measurements measure(
      const BenchTest& test, uint32_t repetitions,
      const std::function<void()>& before_each = [] {});

 private:
  GenerationRequest request_for(const BenchTest& test, uint32_t stream);
  std::vector<Trace> run(const BenchTest& test);

  Generator& generator_;
  uint32_t vocabulary_;
  std::mt19937_64 random_;
};

}  // namespace shoal::cli
