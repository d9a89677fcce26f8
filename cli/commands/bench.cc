#include "cli/commands/bench.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>

#include "engine/base/error.h"

namespace shoal::cli {
namespace {

using Phase = BenchTest::Phase;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// When the last request got its first token.
double all_answering(std::span<const Trace> traces) {
  double time = 0;
  for (const Trace& trace : traces) time = std::max(time, trace.tokens.front());
  return time;
}

std::span<const double> tokens_from(const Trace& trace, double time) {
  return {std::ranges::lower_bound(trace.tokens, time), trace.tokens.end()};
}

// How long the prompt's tokens from `depth` on took. A chunk's time is spread evenly over it.
double seconds_beyond(const Trace& trace, uint32_t depth, uint32_t prompt_tokens) {
  Trace::Progress before{std::min(trace.cached_tokens, depth), trace.submitted};
  Trace::Progress after{prompt_tokens, trace.tokens.front()};
  for (const Trace::Progress& progress : trace.prefilled) {
    if (progress.tokens > depth) {
      after = progress;
      break;
    }
    before = progress;
  }
  const double part = static_cast<double>(depth - before.tokens) / (after.tokens - before.tokens);
  return trace.tokens.front() - std::lerp(before.time, after.time, part);
}

double prefill_rate(const BenchTest& test, std::span<const Trace> traces) {
  double seconds = 0;
  if (std::ranges::min(traces, {}, &Trace::cached_tokens).cached_tokens >= test.depth) {
    seconds = all_answering(traces) - traces.front().submitted;
  } else {
    // Prompts of one length go one after another, so their ends do not overlap.
    for (const Trace& trace : traces) {
      seconds += seconds_beyond(trace, test.depth, test.prompt_tokens());
    }
  }
  return static_cast<double>(traces.size()) * test.tokens / seconds;
}

// Written on the generator's thread, which wakes the reader only at the end so as not to compete
// with the workers for a core.
class Recorder {
 public:
  explicit Recorder(const BenchTest& test) : test_(test), traces_(test.concurrency) {
    for (Trace& trace : traces_) trace.submitted = now();
  }

  void record(size_t index, const GenerationEvent& event) {
    const double time = now();
    const std::scoped_lock lock(mutex_);
    if (over_) return;
    if (event.started) traces_[index].cached_tokens = event.cached_tokens;
    if (event.prefilled) traces_[index].prefilled.push_back({*event.prefilled, time});
    if (event.sample) traces_[index].tokens.push_back(time);
    over_ = is_complete(test_, traces_);
    const bool as_planned = event.finish == FinishReason::kLength && test_.phase == Phase::kPrefill;
    if (!over_ && event.finish && !as_planned) {
      error_ = event.error.empty() ? "it ran out of context; raise -c" : event.error;
      over_ = true;
    }
    if (over_) ended_.notify_one();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return over_; });
  }

  // After `wait`.
  const std::vector<Trace>& traces() const {
    if (!error_.empty()) fail("a request of the benchmark failed: ", error_);
    return traces_;
  }

 private:
  BenchTest test_;
  std::mutex mutex_;
  std::condition_variable ended_;
  bool over_ = false;
  std::vector<Trace> traces_;
  std::string error_;
};

}  // namespace

bool is_complete(const BenchTest& test, std::span<const Trace> traces) {
  if (std::ranges::any_of(traces, [](const Trace& trace) { return trace.tokens.empty(); }))
    return false;
  if (test.phase == Phase::kPrefill) return true;
  const double start = all_answering(traces);
  return std::ranges::all_of(
      traces, [&](const Trace& trace) { return tokens_from(trace, start).size() > test.tokens; });
}

void Measurements::add(const BenchTest& test, std::span<const Trace> traces) {
  for (const Trace& trace : traces) {
    first_token_seconds.push_back(trace.tokens.front() - trace.submitted);
    cached_tokens.push_back(trace.cached_tokens);
  }
  if (test.phase == Phase::kPrefill) {
    tokens_per_second.push_back(prefill_rate(test, traces));
    return;
  }
  const double start = all_answering(traces);
  double rate = 0;
  for (const Trace& trace : traces) {
    const std::span<const double> times = tokens_from(trace, start).first(test.tokens + 1);
    rate += test.tokens / (times.back() - times.front());
    for (size_t index = 1; index < times.size(); ++index) {
      inter_token_seconds.push_back(times[index] - times[index - 1]);
    }
  }
  tokens_per_second.push_back(rate);
}

Measurements Bench::measure(const BenchTest& test, uint32_t repetitions,
                            const std::function<void()>& before_each) {
  if (test.depth > 0) run({Phase::kPrefill, 1, test.depth, test.concurrency});
  Measurements measurements;
  for (uint32_t repetition = 0; repetition < repetitions; ++repetition) {
    before_each();
    measurements.add(test, run(test));
    // Steps keep their order, so this waits out those that cancelled streams have left in flight.
    run({.tokens = 1});
  }
  return measurements;
}

GenerationRequest Bench::request_for(const BenchTest& test, uint32_t stream) {
  // A model that repeats itself would pick the same experts, and find them in the CPU's cache.
  constexpr float kVariedTemperature = 10;
  GenerationRequest request{
      .prompt = std::vector<Token>(test.prompt_tokens()),
      .sampling = {.temperature = kVariedTemperature, .top_p = 1, .min_p = 0, .seed = random_()},
      .max_tokens = test.sequence_tokens() - test.prompt_tokens(),
      .progress = test.depth > 0};
  if (test.phase == Phase::kDecode && test.concurrency > 1) request.max_tokens = UINT32_MAX;
  std::mt19937_64 context(stream);
  for (uint32_t i = 0; i < request.prompt.size(); ++i) {
    request.prompt[i] = static_cast<Token>((i < test.depth ? context() : random_()) % vocabulary_);
  }
  if (test.depth > 0) {
    request.tenant = stream;
    request.boundaries = {{.position = test.depth, .landmark = true}};
  }
  return request;
}

std::vector<Trace> Bench::run(const BenchTest& test) {
  std::vector<GenerationRequest> requests(test.concurrency);
  for (uint32_t stream = 0; stream < test.concurrency; ++stream) {
    requests[stream] = request_for(test, stream);
  }

  // Listeners are called after this returns, when the cancellations take effect.
  const auto recorder = std::make_shared<Recorder>(test);
  std::vector<RequestId> ids;
  for (size_t index = 0; index < requests.size(); ++index) {
    ids.push_back(generator_.submit(
        std::move(requests[index]),
        [recorder, index](const GenerationEvent& event) { recorder->record(index, event); }));
  }
  recorder->wait();
  for (const RequestId id : ids) generator_.cancel(id);
  return recorder->traces();
}

}  // namespace shoal::cli
