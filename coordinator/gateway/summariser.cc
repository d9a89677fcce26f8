#include "coordinator/gateway/summariser.h"

#include <map>
#include <new>
#include <utility>

namespace shoal::gateway {
namespace {

// Enough to keep every stage's steps full, and few enough that another request soon has its turn.
constexpr size_t kMostLiveTokens = 8192;

// One request's texts on their way through the model. Lives on the server's thread, while the
// exchange is open.
class Summariser : public std::enable_shared_from_this<Summariser> {
 public:
  Summariser(Answering answering, SummaryRequest request,
             std::function<void(const ApiError&)> refuse)
      : answering_(std::move(answering)), request_(std::move(request)), refuse_(std::move(refuse)) {
    summaries_.rows.resize(request_.texts.size());
  }

  void start() {
    answering_.exchange->on_interruption([self = shared_from_this()](Interruption cause) {
      if (self->ended_) return;
      const bool is_stopping = cause == Interruption::kServerStopping;
      self->end(is_stopping ? Outcome::kFailed : Outcome::kCancelled);
      if (is_stopping) self->refuse_(server_stopping());
    });
    go_on();
  }

  void receive(uint32_t index, GenerationEvent event, Clock::time_point time) {
    if (ended_) return;
    if (event.started && !started_) {
      started_ = time;
      answering_.metrics.left_queue(seconds_between(answering_.arrival, time));
    }
    if (!event.finish) return;
    if (!event.sample) {
      end(Outcome::kFailed);
      return refuse_({.status = 500, .message = event.error, .code = "generation_failed"});
    }
    const auto tokens = static_cast<uint32_t>(request_.texts[index].tokens.size());
    answering_.metrics.prefilled(tokens, /*cached_tokens=*/0);
    summaries_.rows[index] = std::move(event.sample->logits);
    summaries_.tokens += tokens;
    live_.erase(index);
    try {
      go_on();
    } catch (const std::bad_alloc&) {
      answering_.exchange->abandon();
    }
  }

 private:
  void go_on() {
    for (; next_ < request_.texts.size() && sent_tokens_ - summaries_.tokens < kMostLiveTokens;
         ++next_) {
      const auto& [tokens, first_part] = request_.texts[next_];
      sent_tokens_ += tokens.size();
      live_[next_] =
          answering_.generator.submit({.prompt = tokens, .max_tokens = 1, .first_part = first_part},
                                      listener_for(weak_from_this(), next_, answering_));
    }
    if (!live_.empty()) return;
    end(Outcome::kStop);
    answering_.exchange->respond_in_parts(
        [self = shared_from_this(), text = request_.spell(summaries_)](size_t enough) mutable {
          return text.take(enough);
        });
  }

  void end(Outcome outcome) {
    ended_ = true;
    for (const auto& [index, id] : live_) answering_.generator.cancel(id);
    answering_.visit.reset();
    const Clock::time_point now = Clock::now();
    summaries_.seconds = seconds_between(answering_.arrival, now);
    answering_.metrics.ended(outcome, summaries_.seconds);
    answering_.exchange->record().generation = {
        .outcome = outcome_name(outcome),
        .prompt_tokens = static_cast<uint32_t>(summaries_.tokens),
        .queue_seconds = seconds_between(answering_.arrival, started_.value_or(now)),
        .prompt_seconds = seconds_between(started_.value_or(now), now)};
  }

  Answering answering_;
  SummaryRequest request_;
  std::function<void(const ApiError&)> refuse_;
  Summaries summaries_;
  uint32_t next_ = 0;  // the first text that has not been submitted
  size_t sent_tokens_ = 0;
  std::map<uint32_t, RequestId> live_;  // by text
  std::optional<Clock::time_point> started_;
  bool ended_ = false;
};

}  // namespace

void start_summaries(Answering answering, SummaryRequest request,
                     std::function<void(const ApiError&)> refuse) {
  if (!answering.exchange->open()) return;
  std::make_shared<Summariser>(std::move(answering), std::move(request), std::move(refuse))
      ->start();
}

}  // namespace shoal::gateway
