#include "tests/coordinator/scheduler/simulation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

namespace shoal::testing {
namespace {

uint64_t mix(uint64_t a, uint64_t b) {
  const uint64_t x = (a + 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9 + b;
  return (x ^ (x >> 31)) * 0x94d049bb133111eb;
}

constexpr uint32_t kPeriod = 7;

// `echo` is the token a period before the one to choose.
Token choose(uint64_t digest, const SampleRequest& request, Token echo) {
  uint64_t choice = mix(mix(digest, request.params.seed), request.position);
  for (const Token token : request.recent) choice = mix(choice, token);
  for (const LogitBias& entry : request.params.logit_bias.entries())
    choice = mix(choice, entry.token);
  for (const uint64_t word : request.allowed) choice = mix(choice, word);
  const bool repeats = request.params.temperature == 0 && request.position >= kPeriod;
  return repeats && (choice >> 40) % 16 != 0 ? echo
                                             : static_cast<Token>((choice >> 20) % kVocabulary);
}

std::vector<RowResult> rows_of(std::span<const Draw> draws) {
  std::vector<RowResult> rows;
  for (const Draw& each : draws) {
    rows.push_back({.sample = each.sample, .skipped = each.skipped});
    for (const Sample& draft : each.drafts) rows.back().drafts.push_back(draft.token);
  }
  return rows;
}

}  // namespace

std::vector<Token> expected_answer(const GenerationRequest& request, uint32_t context_tokens) {
  std::vector<Token> tokens = request.prompt;
  std::vector<Token> answer;
  uint64_t attended = 0;
  uint64_t state = 0;
  uint64_t matched = 0;
  for (uint32_t seen = 0; answer.size() < request.max_tokens && tokens.size() < context_tokens;) {
    for (; seen < tokens.size(); ++seen) attended += state = mix(state, tokens[seen]);
    const uint32_t window = request.sampling.penalizes() ? request.sampling.penalty_window : 0;
    const SampleRequest sample{.params = request.sampling,
                               .position = seen,
                               .recent = {tokens.end() - std::min(window, seen), tokens.end()},
                               .allowed = TokenMask(request.constraint ? 1 : 0, matched)};
    tokens.push_back(choose(attended ^ state, sample, tokens[seen - std::min(seen, kPeriod)]));
    answer.push_back(tokens.back());
    matched = mix(matched, tokens.back());
    if (std::ranges::count(request.end_tokens, answer.back()) != 0) break;
  }
  return answer;
}

GenerationRequest request_of(uint32_t prompt_tokens, uint32_t max_tokens, uint64_t seed) {
  GenerationRequest request{.sampling = {.seed = seed}, .max_tokens = max_tokens};
  for (uint32_t index = 0; index < prompt_tokens; ++index) {
    request.prompt.push_back(
        static_cast<Token>((mix(mix(prompt_tokens, seed), index) >> 20) % kVocabulary));
  }
  return request;
}

Pipeline pipeline_of(uint32_t stages, uint32_t pages, uint32_t slots) {
  return {.capacity = {.pages = pages, .slots = slots, .step_tokens = 512, .step_outputs = slots},
          .stages = stages,
          .context_tokens = pages * kPageTokens};
}

DraftCosts draft_costs_of(uint32_t stages, double row, GuesserSeconds guesser) {
  DraftCosts costs;
  for (uint32_t size = 0; size < DraftCosts::kSizes; ++size) {
    const double latency = 1 + ((1 << size) - 1) * row;
    costs.shallow.at(size) = {latency, stages > 1 ? latency / stages : 0, latency / stages};
    costs.guessers.at(size) = {latency * guesser.first, latency * guesser.next,
                               latency * guesser.standing, latency * guesser.logits};
  }
  costs.deep = costs.shallow;
  return costs;
}

std::shared_ptr<const Constraint> fake_constraint() {
  struct Unused : Constraint {
    std::unique_ptr<Matcher> start() const override { return nullptr; }
  };
  return std::make_shared<Unused>();
}

// Memory starts out holding rubbish.
FakeWorker::FakeWorker(const Pipeline& pipeline)
    : has_slot_state_(pipeline.has_slot_state),
      cells_(size_t{pipeline.capacity.pages} * kPageTokens),
      slots_(pipeline.capacity.slots),
      snapshots_(pipeline.capacity.snapshots),
      lookahead_(pipeline.capacity.slots) {}

std::vector<RowResult> FakeWorker::run(const Step& step, const SpoiledSegments& spoiled) {
  guessing_ = {};
  std::vector<SampleRequest> requests;
  try {
    requests = whole_requests(step);
  } catch (const Error&) {
    return {};
  }
  for (const CacheCommand& command : step.batch.commands) carry_out(command);
  const bool doomed = lookahead_.dooms(step.batch);
  std::vector<RowResult> rows(requests.size(), {.skipped = true});
  if (doomed && !has_slot_state_) return rows;
  // All rows are written before any is read, as in a real layer.
  std::vector<std::vector<uint64_t>> states;
  const Token* tokens = step.batch.tokens.data();
  for (const Segment& segment : step.batch.segments) {
    const bool is_rubbish = doomed || spoiled.contains(static_cast<uint32_t>(states.size()));
    states.push_back(write(segment, tokens, is_rubbish ? 1 : 0));
    tokens += segment.length;
  }
  if (doomed) return rows;
  std::vector<Draw> draws(requests.size(), {.skipped = true});
  for (size_t index = 0, row = 0; const Segment& segment : step.batch.segments) {
    draw(segment, states[index++], requests.data() + row, draws.data() + row);
    row += segment.outputs;
  }
  std::vector<Chain> chains = lookahead_.note_draws(step.batch, requests, draws);
  for (Chain& chain : chains) {
    guess(chain, [&] {
      if (!chain.begins_run || chain.guesses() != step.batch.urgent_guesses) return;
      guessing_.early = rows_of(draws);
      guessing_.before_early = guessing_.made;
    });
  }
  lookahead_.note_guesses(chains);
  return rows_of(draws);
}

std::vector<SampleRequest> FakeWorker::whole_requests(const Step& step) {
  std::vector<SampleRequest> requests = step.samples;
  for (size_t row = 0; const Segment& segment : step.batch.segments) {
    for (uint32_t output = 0; output < segment.outputs; ++output) {
      sampling_memory_.complete(requests[row++], segment.slot, segment.end());
    }
  }
  return requests;
}

FakeWorker::Cell& FakeWorker::cell(const Segment& segment, uint32_t position) {
  return cells_[segment.pages[position / kPageTokens] * kPageTokens + position % kPageTokens];
}

void FakeWorker::carry_out(const CacheCommand& command) {
  if (command.kind == CacheCommand::Kind::kCopyPage) {
    std::copy_n(&cells_[size_t{command.from} * kPageTokens], kPageTokens,
                &cells_[size_t{command.to} * kPageTokens]);
    return;
  }
  const bool saves = command.kind == CacheCommand::Kind::kSave;
  const State state = saves ? slots_[command.from].settled : snapshots_[command.from];
  if (saves) {
    snapshots_[command.to] = state;
  } else {
    slots_[command.to] = {state};
  }
  State& copy = saves ? snapshots_[command.to] : slots_[command.to].settled;
  if (copy.position != command.position) copy = {};
}

std::vector<uint64_t> FakeWorker::write(const Segment& segment, const Token* tokens,
                                        uint64_t noise) {
  Slot& slot = slots_[segment.slot];
  if (segment.position == 0) slot = {{0, 0}};
  State state = slot.settled;
  if (state.position != segment.position - segment.logged || segment.logged > slot.log.size()) {
    state = {.position = segment.position - segment.logged};
  }
  slot.settled = state;
  std::vector<uint64_t> pending = std::exchange(slot.log, {});
  pending.resize(segment.logged);
  for (const Token token : std::span(tokens, segment.length)) pending.push_back(token + noise);

  std::vector<uint64_t> digests;
  for (const uint64_t input : pending) {
    const uint32_t at = state.position++;
    state.digest = mix(state.digest, input);
    if (at < segment.settled()) {
      slot.settled = state;
    } else {
      slot.log.push_back(input);
    }
    if (at < segment.position) continue;
    const uint64_t before = at == 0 ? 0 : cell(segment, at - 1).digest;
    cell(segment, at) = {mix(before, input), tokens[at - segment.position]};
    digests.push_back(has_slot_state_ ? state.digest : cell(segment, at).digest);
    for (const SnapshotPoint& point : segment.snapshots) {
      if (point.position == state.position) snapshots_[point.snapshot] = state;
    }
  }
  return digests;
}

Token FakeWorker::echo(const Segment& segment, uint32_t position) {
  return cell(segment, position - std::min(position, kPeriod)).token;
}

void FakeWorker::draw(const Segment& segment, std::span<const uint64_t> states,
                      const SampleRequest* requests, Draw* draws) {
  if (segment.outputs == 0) return;
  uint64_t attended = 0;
  uint32_t at = 0;
  for (; at < segment.end() - segment.outputs; ++at) attended += cell(segment, at).digest;
  for (;; ++draws, ++requests) {
    attended += cell(segment, at).digest;
    const uint64_t state = states[at++ - segment.position];
    *draws = {.sample = {.token = choose(attended ^ state, *requests, echo(segment, at))}};
    if (at == segment.end()) break;
    if (at >= segment.settled() && cell(segment, at).token != draws->sample.token) break;
  }
}

// The guesser writes its own rows, and guesses that the model will repeat itself.
void FakeWorker::guess(Chain& chain, const std::function<void()>& before_each) {
  for (uint32_t index = 0; !chain.is_complete(); ++index) {
    cell(*chain.segment, chain.position + index) = {.token = chain.token(index)};
    if (index < chain.guesses()) continue;
    before_each();
    ++guessing_.made;
    chain.add({.sample = {.token = echo(*chain.segment, chain.position + index + 1)}});
  }
}

RequestId Simulation::submit(GenerationRequest request) {
  const RequestId id = transcripts.size() + 1;
  transcripts[id].request = request;
  scheduler.submit(id, std::move(request));
  return id;
}

void Simulation::begin_epoch(const Pipeline& pipeline, uint32_t full_context) {
  if (scheduler.stats().steps_in_flight > 0) ++epochs_cut_short;
  crashed_ = false;
  pipeline_ = pipeline;
  worker_.emplace(pipeline);
  free_at_.assign(pipeline.stages, now);
  scheduler.begin_epoch(++epoch_, pipeline, full_context);
}

void Simulation::crash() {
  if (scheduler.stats().steps_in_flight > 0) ++epochs_cut_short;
  crashed_ = true;
  scheduler.lose_epoch("a stage failed");
}

void Simulation::run() {
  while (true) {
    for (const MaskRequest& request : scheduler.take_mask_requests()) answer(request);
    while (const std::optional<Step> step = scheduler.next_step()) dispatch(*step);
    for (const RequestEvent& event : scheduler.take_events()) record(event);
    if (agenda_.empty() || ::testing::Test::HasFatalFailure()) break;
    const auto next = agenda_.extract(agenda_.begin());
    now = next.key();
    next.mapped()();
  }
  for (const auto& [id, transcript] : transcripts) {
    ASSERT_TRUE(transcript.finish) << "request " << id << " never ended";
  }
  const SchedulerStats stats = scheduler.stats();
  EXPECT_EQ(stats.running_requests + stats.waiting_requests + stats.steps_in_flight, 0);
  EXPECT_EQ(stats.used_pages, 0);
  EXPECT_EQ(stats.used_slots, 0);
}

void Simulation::dispatch(const Step& step) {
  check(step);
  rows += step.batch.rows();
  double work = pipeline_.costs.overhead;
  for (Segment& segment : batches.emplace_back(step.batch).segments) {
    work += pipeline_.costs.work(segment.position, segment.position + segment.length);
    segment.pages = {};
  }
  if (step_fails()) {
    // The first stage says so at once, ahead of earlier steps' answers.
    at(now, [this, epoch = epoch_, number = step.number] {
      scheduler.step_failed(epoch, number, "a stage failed");
    });
    return;
  }

  double time = now;
  double last_start = now;
  for (double& free_at : free_at_) {
    const double part = &free_at == &free_at_.back() ? last_stage : 1;
    last_start = std::max(time, free_at);
    time = free_at = last_start + part * work / pipeline_.stages;
  }
  if (step_kills(step)) {
    at(time, [this, epoch = epoch_] {
      if (epoch != epoch_) return;
      crash();
      begin_epoch(pipeline_);
    });
    return;
  }
  SpoiledSegments spoiled;
  for (uint32_t index = 0; index < step.batch.segments.size(); ++index) {
    if (segment_spoils()) spoiled[index] = "a stage failed";
  }
  const std::vector<RowResult> results = worker_->run(step, spoiled);
  if (!results.empty() && results.front().skipped) {
    ++doomed_steps;
    time = free_at_.back() = last_start;
  }
  const auto deliver = [this, epoch = epoch_, number = step.number, spoiled, results] {
    if (crashed_ || epoch != epoch_) ++stale_answers;
    scheduler.step_done(epoch, number, results, spoiled);
  };
  const FakeWorker::Guessing& guessing = worker_->last_guessing();
  if (!guessing.early.empty() && answers_early) {
    ++early_answers;
    at(time + guessing.before_early * guess_time + answer_delay(),
       [this, epoch = epoch_, number = step.number, spoiled, early = guessing.early] {
         scheduler.step_done(epoch, number, early, spoiled);
       });
  }
  time = free_at_.back() += guessing.made * guess_time;
  at(time + answer_delay(), deliver);
  if (const double again = answer_delay(); again > 0) {
    ++repeated_answers;
    at(time + again, deliver);
  }
}

void Simulation::check(const Step& step) const {
  EXPECT_NO_THROW(validate(step.batch, pipeline_.capacity, kVocabulary));
  for (const Segment& segment : step.batch.segments) {
    EXPECT_LE(segment.end() + segment.drafts, pipeline_.context_tokens);
  }
  EXPECT_EQ(step.samples.size(), step.batch.outputs());
  EXPECT_LE(scheduler.stats().steps_in_flight, pipeline_.stages + (pipeline_.stages + 1) / 3);
}

// Now and then the constraint forbids a guess.
void Simulation::answer(const MaskRequest& request) {
  uint64_t& matched = transcripts.at(request.request).matched;
  for (const Token token : request.tokens) matched = mix(matched, token);
  std::vector<TokenMask> masks = {{matched}};
  for (const Token token : request.guesses) {
    if (token % 20 == 0) break;
    masks.push_back({mix(masks.back()[0], token)});
  }
  at(now + answer_delay(), [this, id = request.request, masks] { scheduler.set_masks(id, masks); });
}

// What the tenant's other requests have had in common with its prompt.
uint32_t Simulation::most_reusable(RequestId id) const {
  const GenerationRequest& request = transcripts.at(id).request;
  uint32_t most = 0;
  for (const auto& [other_id, other] : transcripts) {
    if (other_id == id || !request.tenant || other.request.tenant != request.tenant) continue;
    uint32_t common = common_length(request.prompt, other.request.prompt);
    if (common == other.request.prompt.size()) {
      common += common_length(std::span(request.prompt).subspan(common), other.answer);
    }
    most = std::max(most, common);
  }
  return most;
}

void Simulation::record(const RequestEvent& addressed) {
  Transcript& transcript = transcripts.at(addressed.request);
  const GenerationEvent& event = addressed.event;
  ASSERT_FALSE(transcript.finish) << "request " << addressed.request << " went on after its end";
  ASSERT_FALSE(event.started && (transcript.started || event.sample || event.finish));
  transcript.started |= event.started;
  transcript.cached_tokens += event.cached_tokens;
  if (event.cached_tokens != 0) {
    ASSERT_LE(event.cached_tokens, most_reusable(addressed.request));
  }
  transcript.guesses += event.guesses;
  transcript.guessed += event.guessed ? 1 : 0;
  ASSERT_LE(transcript.guessed, transcript.guesses);
  if (event.sample) {
    ASSERT_TRUE(transcript.started);
    transcript.answer.push_back(event.sample->token);
    transcript.times.push_back(now);
  }
  transcript.finish = event.finish;
  transcript.error = event.error;
}

}  // namespace shoal::testing
