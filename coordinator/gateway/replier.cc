#include "coordinator/gateway/replier.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <exception>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "coordinator/gateway/request_memory.h"

namespace shoal::gateway {
namespace {

// So that a batch of prompts leaves other requests their turn.
constexpr uint32_t kMostLiveChoices = 32;

// One request's generations on their way to its client. Lives on the server's thread, while the
// exchange is open.
class Replier : public std::enable_shared_from_this<Replier> {
 public:
  Replier(Answering answering, const Tokenizer& tokenizer, ReplyRequest request)
      : services_(std::move(answering)),
        tokenizer_(tokenizer),
        request_(std::move(request)),
        bytes_of_choice_(bytes_of_choice(request_)),
        further_choices_(services_.claim->budget(), MemoryUse::kInput),
        matchers_(services_.claim->budget(), MemoryUse::kOutput),
        foreseen_output_(services_.claim->budget(), MemoryUse::kInput),
        output_(services_.claim->budget(), MemoryUse::kOutput),
        usage_{.prompt_tokens = static_cast<uint32_t>(request_.prompt_tokens())} {}

  void start() {
    // If there is no room for so much, it is claimed as it comes, and may never be needed.
    std::ignore = foreseen_output_.resize(bytes_of_possible_samples(request_));
    exchange_->set_header("X-Request-Id", request_.format->id());
    exchange_->on_interruption(
        [self = shared_from_this()](Interruption cause) { self->interrupt(cause); });
    if (request_.stream) {
      exchange_->set_header("Content-Type", request_.format->stream_type());
      exchange_->begin_events(request_.format->keep_alive());
      exchange_->send(request_.format->opening(usage_.prompt_tokens));
    }
    submit_choices();
  }

  void receive(uint32_t index, GenerationEvent event, Clock::time_point time) {
    try {
      try {
        advance(choices_[index], std::move(event), time);
      } catch (...) {
        if (ended_) throw;
        fail(current_error());
      }
    } catch (...) {
      exchange_->abandon();
    }
  }

 private:
  struct Choice {
    std::optional<ReplyParser> parser;  // until it has ended
    LineLimits line_limits;
    RequestId id = 0;
    ReplyEvent unsent;
    uint32_t cached_tokens = 0;
    uint32_t tokens = 0;
    size_t scores_due = 0;  // of its prompt's tokens
    Clock::time_point last_token;
  };

  // Each choice in the queue is a copy of the prompt, so large ones wait for the first to start,
  // and then join together. If there is no memory for another beside the live ones, it follows one
  // of them.
  void submit_choices() {
    constexpr size_t kMostQueuedBytes = 256 << 10;
    while (choices_.size() < request_.choices &&
           choices_.size() - ended_choices_ < kMostLiveChoices &&
           (started_choices_ > 0 || choices_.size() * bytes_of_choice_ < kMostQueuedBytes) &&
           further_choices_.resize((choices_.size() - ended_choices_) * bytes_of_choice_)) {
      submit_next_choice();
    }
  }

  void submit_next_choice() {
    const auto index = static_cast<uint32_t>(choices_.size());
    GenerationRequest generation = request_.generation;
    generation.sampling.seed += index % request_.choices_of_prompt();
    if (!request_.batch.empty()) generation.prompt = request_.prompt_of(index);
    choices_.push_back({.parser = ReplyParser(tokenizer_, request_.parsing),
                        .line_limits = request_.line_limits,
                        .unsent = {.choice = index}});
    Choice& choice = choices_.back();
    if (request_.scores_prompts()) {
      choice.unsent.samples.push_back({.token = generation.prompt.front(), .logprob = NAN});
      choice.scores_due = generation.prompt.size() - 1;
    }
    choice.id = services_.generator.submit(std::move(generation),
                                           listener_for(weak_from_this(), index, services_));
  }

  void advance(Choice& choice, GenerationEvent event, Clock::time_point time) {
    if (ended_ || !choice.parser) return;
    if (event.started) {
      if (started_choices_++ == 0) started_ = time;
      if (choice.unsent.choice % request_.choices_of_prompt() == 0)
        usage_.cached_tokens += event.cached_tokens;
      choice.cached_tokens = event.cached_tokens;
      services_.metrics.left_queue(seconds_between(arrival_, time));
      claim_matchers();
    }
    count_drafts(event);
    const bool is_end_token = event.finish == FinishReason::kEndToken;
    if (event.sample && choice.scores_due != 0) {
      --choice.scores_due;
      keep(choice, std::move(*event.sample));
    } else if (event.sample) {
      count_token(choice, time);
      take(choice, std::move(*event.sample), is_end_token);
    } else if (event.finish == FinishReason::kLength && choice.tokens == 0) {
      count_prompt(choice, time);
    }

    if (choice.parser->stopped() || choice.line_limits.reached()) {
      services_.generator.cancel(choice.id);
      complete(choice, choice.line_limits.reached() ? Outcome::kLength : Outcome::kStop);
    } else if (is_end_token) {
      complete(choice, Outcome::kStop);
    } else if (event.finish == FinishReason::kLength) {
      complete(choice, Outcome::kLength);
    } else if (event.finish) {
      fail({.status = 500, .message = event.error, .code = "generation_failed"});
    } else if (request_.stream) {
      send_unsent(choice);
    }
    if (!ended_ && (event.started || !choice.parser)) submit_choices();
  }

  void claim_matchers() {
    require_memory(matchers_, (started_choices_ - ended_choices_) * bytes_of_matcher(request_));
  }

  void count_drafts(const GenerationEvent& event) {
    const uint32_t accepted = event.guessed ? 1 : 0;
    usage_.draft_tokens += event.guesses;
    usage_.accepted_draft_tokens += accepted;
    services_.metrics.drafted(event.guesses, accepted);
  }

  void count_prompt(const Choice& choice, Clock::time_point time) {
    if (usage_.generated_tokens == 0) {
      usage_.prompt_seconds = seconds_between(started_, time);
      first_token_ = time;
    }
    services_.metrics.prefilled(
        static_cast<uint32_t>(request_.prompt_of(choice.unsent.choice).size()),
        choice.cached_tokens);
  }

  void count_token(Choice& choice, Clock::time_point time) {
    if (choice.tokens++ == 0) {
      count_prompt(choice, time);
      services_.metrics.first_token(seconds_between(arrival_, time));
    } else {
      services_.metrics.next_token(seconds_between(choice.last_token, time));
    }
    ++usage_.generated_tokens;
    usage_.generation_seconds = seconds_between(first_token_, time);
    choice.last_token = time;
  }

  // A token that the request stops at is left out, as a stop string is.
  void take(Choice& choice, Sample sample, bool is_end_token) {
    const size_t text_bytes = tokenizer_.bytes(sample.token).size();
    output_bytes_ += bytes_of_token(request_, text_bytes);
    require_memory(output_, output_bytes_ - std::min(output_bytes_, foreseen_output_.bytes()));
    const bool was_reasoning = choice.parser->is_reasoning();
    if (!is_end_token || request_.parsing.keeps_stop)
      add(choice, choice.parser->push(sample.token));
    if (was_reasoning || choice.parser->is_reasoning()) ++usage_.reasoning_tokens;
    if (request_.generation.logprobs) keep(choice, std::move(sample));
  }

  static void keep(Choice& choice, Sample sample) {
    sample.top.shrink_to_fit();
    choice.unsent.samples.push_back(std::move(sample));
  }

  void add(Choice& choice, ReplyDelta delta) const {
    choice.line_limits.apply(delta.content, usage_.generation_seconds);
    choice.unsent.delta += delta;
  }

  void send_unsent(Choice& choice) {
    const ReplyEvent event = std::exchange(choice.unsent, {.choice = choice.unsent.choice});
    exchange_->send(request_.format->event(event));
  }

  void complete(Choice& choice, Outcome outcome) {
    using Ending = ReplyParser::Ending;
    add(choice,
        choice.parser->finish(outcome == Outcome::kStop ? Ending::kEndOfTurn : Ending::kCutShort));
    if (choice.parser->stopped()) outcome = Outcome::kStop;
    choice.unsent.end = {.outcome = outcome,
                         .filled_context = outcome == Outcome::kLength &&
                                           !choice.line_limits.reached() &&
                                           choice.tokens < request_.generation.max_tokens,
                         .called_tools = choice.parser->calls() > 0,
                         .stop_string = choice.parser->stop_string()};
    choice.parser.reset();
    const bool is_last = ++ended_choices_ == request_.choices;
    claim_matchers();
    if (is_last) record(outcome);
    if (request_.stream) {
      if (is_last) choice.unsent.usage = usage_;
      send_unsent(choice);
      if (is_last) exchange_->end();
    } else if (is_last) {
      respond_whole();
    }
  }

  void respond_whole() {
    for (Choice& choice : choices_) sums_.push_back(std::move(choice.unsent));
    sums_.back().usage = usage_;
    exchange_->respond_in_parts([self = shared_from_this(), text = request_.format->whole(sums_)](
                                    size_t enough) mutable { return text.take(enough); });
  }

  void fail(const ApiError& error) {
    cancel_all();
    exchange_->record().error = error.message;
    record(Outcome::kFailed);
    if (request_.stream) {
      exchange_->send(request_.format->failure(error));
      exchange_->end();
    } else {
      if (error.status == 429) exchange_->set_header("Retry-After", "1");
      exchange_->respond({.status = error.status, .body = request_.format->whole_failure(error)});
    }
  }

  void interrupt(Interruption cause) {
    if (ended_) return;
    if (cause == Interruption::kServerStopping) {
      fail(server_stopping());
    } else {
      cancel_all();
      record(Outcome::kCancelled);
    }
  }

  void cancel_all() {
    for (const Choice& choice : choices_) services_.generator.cancel(choice.id);
  }

  void record(Outcome outcome) {
    ended_ = true;
    services_.visit.reset();
    services_.metrics.ended(outcome, seconds_between(arrival_, Clock::now()));
    exchange_->record().generation = {.outcome = outcome_name(outcome),
                                      .prompt_tokens = usage_.prompt_tokens,
                                      .cached_tokens = usage_.cached_tokens,
                                      .generated_tokens = usage_.generated_tokens,
                                      .queue_seconds = seconds_between(arrival_, started_),
                                      .prompt_seconds = usage_.prompt_seconds,
                                      .generation_seconds = usage_.generation_seconds};
  }

  Answering services_;  // whose claim has room for one live choice
  const Tokenizer& tokenizer_;
  ReplyRequest request_;  // what the choices share
  const std::shared_ptr<LoggedExchange>& exchange_ = services_.exchange;

  size_t bytes_of_choice_;
  MemoryClaim further_choices_;
  MemoryClaim matchers_;
  MemoryClaim foreseen_output_;
  MemoryClaim output_;  // beyond that
  size_t output_bytes_ = 0;
  std::deque<Choice> choices_;  // that have been submitted
  uint32_t started_choices_ = 0;
  uint32_t ended_choices_ = 0;
  std::vector<ReplyEvent> sums_;  // of a reply that is not streamed, once it has ended
  Usage usage_;
  const Clock::time_point arrival_ = services_.arrival;
  Clock::time_point started_ = arrival_;
  Clock::time_point first_token_;
  bool ended_ = false;
};

}  // namespace

void start_reply(Answering answering, const Tokenizer& tokenizer, ReplyRequest request) {
  if (!answering.exchange->open()) return;
  std::make_shared<Replier>(std::move(answering), tokenizer, std::move(request))->start();
}

}  // namespace shoal::gateway
