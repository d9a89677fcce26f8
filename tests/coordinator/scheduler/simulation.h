// The real scheduler driving fake workers in simulated time. A fake's token depends on what its
// pages, slot and snapshots hold, so any slip in the bookkeeping shows as a wrong answer.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/scheduler/scheduler.h"
#include "engine/runtime/lookahead.h"
#include "engine/sampling/sampling_memory.h"

namespace shoal::testing {

inline constexpr uint32_t kVocabulary = 1000;

// The whole answer that the fake model gives, worked out with no pages, slots or batches or drafts.
// At temperature zero it mostly repeats itself, which gives drafts a chance.
std::vector<Token> expected_answer(const GenerationRequest& request, uint32_t context_tokens);

GenerationRequest request_of(uint32_t prompt_tokens, uint32_t max_tokens, uint64_t seed = 0);

// With a context as large as the pool.
Pipeline pipeline_of(uint32_t stages, uint32_t pages, uint32_t slots);

// For equal stages, in units of a step of one row.
DraftCosts draft_costs_of(uint32_t stages, double row, GuesserSeconds guesser = {});

// Its masks are digests of the reply so far, which sway the fake model.
std::shared_ptr<const Constraint> fake_constraint();

// Stands for every stage, since all run the same steps.
class FakeWorker {
 public:
  explicit FakeWorker(const Pipeline& pipeline);

  // The `spoiled` segments' own rows write rubbish. It returns no rows, which fails the step, if
  // they count on the rows of an earlier step that it was not given.
  std::vector<RowResult> run(const Step& step, const SpoiledSegments& spoiled = {});

  struct Guessing {
    uint32_t made = 0;
    std::vector<RowResult> early;  // the answer with only the urgent guesses, if there is one
    uint32_t before_early = 0;     // of those made
  };
  const Guessing& last_guessing() const { return guessing_; }

 private:
  struct Cell {
    uint64_t digest = 0xbad;  // of the tokens up to this one
    Token token = 0;
  };
  struct State {
    uint64_t digest = 0xbad;
    uint32_t position = UINT32_MAX;
  };
  struct Slot {
    State settled;
    std::vector<uint64_t> log;
  };

  Cell& cell(const Segment& segment, uint32_t position);
  std::vector<SampleRequest> whole_requests(const Step& step);
  void carry_out(const CacheCommand& command);
  // Returns the state's digest after each token.
  std::vector<uint64_t> write(const Segment& segment, const Token* tokens, uint64_t noise);
  void draw(const Segment& segment, std::span<const uint64_t> states, const SampleRequest* requests,
            Draw* draws);
  void guess(Chain& chain, const std::function<void()>& before_each);
  Token echo(const Segment& segment, uint32_t position);

  bool has_slot_state_;
  std::vector<Cell> cells_;
  std::vector<Slot> slots_;
  std::vector<State> snapshots_;
  SamplingMemory sampling_memory_{kVocabulary};
  Lookahead lookahead_;
  Guessing guessing_;
};

// What a client saw.
struct Transcript {
  GenerationRequest request;
  bool started = false;
  uint32_t cached_tokens = 0;
  uint32_t guesses = 0;
  uint32_t guessed = 0;
  std::vector<Token> answer;
  std::vector<double> times;  // of each token
  std::optional<FinishReason> finish;
  std::string error;
  uint64_t matched = 0;  // the state of its constraint
};

// Time is in units of work: the whole model on one token at the start of a sequence.
class Simulation {
 public:
  explicit Simulation(const Pipeline& pipeline) { begin_epoch(pipeline); }

  RequestId submit(GenerationRequest request);
  // With new workers. The old ones' answers still arrive.
  void begin_epoch(const Pipeline& pipeline, uint32_t full_context = 0);
  // Ends the epoch, with no other to follow until `begin_epoch`.
  void crash();
  void at(double time, std::function<void()> action) { agenda_.emplace(time, std::move(action)); }
  // Until nothing is left to do. Checks that every request has ended and that nothing is held.
  void run();

  Scheduler scheduler{kVocabulary};
  std::map<RequestId, Transcript> transcripts;
  std::vector<Batch> batches;  // as sent, without their pages
  double now = 0;
  uint64_t rows = 0;      // in all the batches
  double last_stage = 1;  // its time, as a part of any other's
  double guess_time = 0;  // that each new guess adds to it
  bool answers_early = true;
  // Faults, asked about for each step.
  std::function<bool()> step_fails = [] { return false; };
  // If so, its epoch ends in a crash, and another begins.
  std::function<bool(const Step&)> step_kills = [](const Step&) { return false; };
  std::function<bool()> segment_spoils = [] { return false; };
  std::function<double()> answer_delay = [] { return 0.0; };
  // What the faults came to.
  uint64_t epochs_cut_short = 0;  // with steps in flight
  uint64_t stale_answers = 0;     // that came after their epoch
  uint64_t repeated_answers = 0;
  uint64_t early_answers = 0;
  uint64_t doomed_steps = 0;  // that the last stage passed over

 private:
  void dispatch(const Step& step);
  void check(const Step& step) const;
  void answer(const MaskRequest& request);
  uint32_t most_reusable(RequestId id) const;
  void record(const RequestEvent& addressed);

  Pipeline pipeline_;
  uint64_t epoch_ = 0;
  bool crashed_ = false;
  std::optional<FakeWorker> worker_;
  std::vector<double> free_at_;
  std::multimap<double, std::function<void()>> agenda_;
};

}  // namespace shoal::testing
