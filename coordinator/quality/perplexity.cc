#include "coordinator/quality/perplexity.h"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "engine/base/error.h"
#include "engine/sampling/scans.h"

namespace shoal::quality {
namespace {

// Two steps' worth, so that the workers wait only if scoring is slower than they are.
constexpr size_t kMostWaitingRows = 2 * kRowsPerStep;

struct Arrival {
  uint64_t row = 0;
  GenerationEvent event;
};

// Carries rows from the generator's thread to the caller's.
class Inbox {
 public:
  void put(Arrival arrival) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || arrivals_.size() < kMostWaitingRows; });
    if (!closed_) arrivals_.push_back(std::move(arrival));
    changed_.notify_all();
  }

  Arrival take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !arrivals_.empty(); });
    Arrival arrival = std::move(arrivals_.front());
    arrivals_.pop_front();
    changed_.notify_all();
    return arrival;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Arrival> arrivals_;
  bool closed_ = false;
};

// The logits of every row, in order within each chunk.
class Rows {
 public:
  Rows(Generator& generator, const Chunks& chunks, const ScoringOptions& options)
      : generator_(generator), chunks_(chunks), options_(options) {
    for (uint32_t i = 0; i < options.chunks_at_once; ++i) submit_next();
  }
  ~Rows() {
    inbox_->close();
    for (const RequestId id : requests_) generator_.cancel(id);
  }
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;

  std::pair<uint64_t, std::vector<float>> next() {
    auto [row, event] = inbox_->take();
    if (!event.sample || event.sample->logits.size() != options_.vocabulary) {
      fail("chunk ", row / chunks_.rows_each() + 1,
           " failed: ", event.error.empty() ? "the workers gave no logits" : event.error);
    }
    if (event.finish) submit_next();
    return {row, std::move(event.sample->logits)};
  }

 private:
  void submit_next() {
    const uint64_t index = requests_.size();
    if (index == chunks_.count()) return;
    const std::span<const Token> chunk = chunks_.chunk(index);
    GenerationRequest request{.prompt = {chunk.begin(), chunk.end() - 1},
                              .sampling = {.temperature = 0},
                              .max_tokens = 1,
                              .all_logits = true,
                              .score_from = chunks_.first_scored()};
    request.prompt[0] = options_.bos.value_or(chunk[0]);
    auto listener = [inbox = inbox_,
                     row = index * chunks_.rows_each()](GenerationEvent event) mutable {
      if (event.sample || event.finish) inbox->put({row++, std::move(event)});
    };
    requests_.push_back(generator_.submit(std::move(request), std::move(listener)));
  }

  Generator& generator_;
  const Chunks& chunks_;
  const ScoringOptions& options_;
  std::vector<RequestId> requests_;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();  // listeners may outlive this
};

void make_logprobs(std::span<float> logits) {
  const float largest = std::ranges::max(logits);
  const auto log_sum = static_cast<float>(std::log(sum_of_exponentials(logits, largest)));
  for (float& logit : logits) logit = logit - largest - log_sum;
}

// Over the tokens that a base file is sure to have kept.
double divergence(std::span<const float> base, std::span<const float> logprobs) {
  double sum = 0;
  for (size_t i = 0; i < base.size(); ++i) {
    if (base[i] > -kBaseFileRange) sum += std::exp(base[i]) * (base[i] - logprobs[i]);
  }
  return sum;
}

ptrdiff_t likeliest(std::span<const float> logprobs) {
  return std::ranges::max_element(logprobs) - logprobs.begin();
}

}  // namespace

Scores score(Generator& generator, const Chunks& chunks, const ScoringOptions& options) {
  const std::vector<double> compared(options.base != nullptr ? chunks.rows() : 0);
  Scores scores{std::vector<double>(chunks.rows()), compared, compared, compared};
  Rows rows(generator, chunks, options);
  for (uint64_t done = 0; done < chunks.rows(); ++done) {
    options.progress(done, chunks.rows());
    auto [row, logprobs] = rows.next();
    make_logprobs(logprobs);
    scores.losses.at(row) = -logprobs[chunks.answer(row)];
    if (options.record != nullptr) options.record->write(row, logprobs);
    if (options.base == nullptr) continue;
    const std::span<const float> base = options.base->read(row);
    scores.base_losses[row] = -base[chunks.answer(row)];
    scores.divergences[row] = divergence(base, logprobs);
    scores.same_tops[row] = likeliest(base) == likeliest(logprobs) ? 1 : 0;
  }
  options.progress(chunks.rows(), chunks.rows());
  return scores;
}

}  // namespace shoal::quality
