#include "coordinator/gateway/dispatcher.h"

#include <utility>

#include "coordinator/gateway/api/boundaries.h"
#include "coordinator/gateway/api/common_fields.h"
#include "coordinator/gateway/replier.h"
#include "coordinator/gateway/request_memory.h"
#include "coordinator/gateway/summariser.h"
#include "coordinator/gateway/telemetry/reports.h"

namespace shoal::gateway {
namespace {

// An encoder's text may fill its context, since no token follows.
uint32_t longest_text(const ModelFacts& model, uint32_t context) {
  return model.is_encoder ? context : context - 1;
}

}  // namespace

ApiError not_ready(const std::string& cause) {
  return {.status = 503,
          .message = "not ready: " + public_cause(cause, "`shoal status`"),
          .code = "not_ready"};
}

// A request, from when its body has come until its answer has begun.
struct Dispatcher::Job {
  Post post;
  std::shared_ptr<MemoryClaim> claim;
  Clock::time_point arrival = Clock::now();
  const Model* model = nullptr;
  std::shared_ptr<Visit> visit;
  Start start;  // while it waits for its model

  void refuse_if_it_throws(const std::function<void()>& step) const {
    try {
      step();
    } catch (const ApiError& error) {
      post.refuse(error);
    } catch (...) {
      post.exchange->abandon();  // its answer may have begun
    }
  }
};

void Dispatcher::offload(Post post, Work work) {
  const auto claim = std::make_shared<MemoryClaim>(server_.memory(), MemoryUse::kInput);
  require_memory(*claim, post.body.capacity());
  const auto job = std::make_shared<Job>(Job{std::move(post), claim});
  server_.offload(job->post.exchange, [this, job, work = std::move(work)]() -> HttpServer::Task {
    try {
      const ReadingMemory reading(*job->claim);
      job->model = &catalog_.named_in(job->post.body);
      HttpServer::Task next = work(job, std::exchange(job->post.body, {}), reading.meter());
      return [job, next = std::move(next)] { job->refuse_if_it_throws(next); };
    } catch (...) {
      job->claim->release();
      return [job, error = current_error()] { job->post.refuse(error); };
    }
  });
}

void Dispatcher::answer(Post post, Question question) {
  offload(std::move(post), [question = std::move(question)](const JobPtr& job, std::string body,
                                                            const MemoryMeter& meter) {
    const auto reply = std::make_shared<LazyText>(question(*job->model, std::move(body), meter));
    require_memory(*job->claim, reply->held_bytes());
    return [job, reply] {
      job->post.exchange->respond_in_parts(
          [reply, claim = job->claim](size_t enough) { return reply->take(enough); });
    };
  });
}

// A request is read before its model is loaded, so a bad one unloads no other.
void Dispatcher::generate(Post post, RequestReader read) {
  offload(std::move(post),
          [this, read](const JobPtr& job, std::string body,
                       const MemoryMeter& meter) -> HttpServer::Task {
            const ServedModel& model = job->model->served();
            const auto request =
                std::make_shared<ReplyRequest>(read(std::move(body), model, meter));
            if (!request->mere_answer.empty())
              return [this, job, request] { visit_only(job, *request); };
            const uint32_t expected = context_to_expect(*job->model);
            GenerationRequest& generation = request->generation;
            generation.key = job->post.key;
            // A hit would tell one key's holder what another has asked.
            if (request->cache_prompt) generation.tenant = generation.key;
            if (generation.prompt.size() < expected) {
              if (request->cache_prompt && request->batch.empty()) {
                generation.boundaries = find_boundaries(generation.prompt, model.tokenizer,
                                                        model.chat_template.dialect());
              }
              require_room(*request, expected);
              require_memory(*job->claim, bytes_to_start(*request, expected));
            }
            return [this, job, request, expected, &model] {
              if (!finds_room(*request, expected, *job)) return;
              enter(job, request->keep_for,
                    [this, &job = *job, request, &model](Answering answering, uint32_t context) {
                      if (!finds_room(*request, context, job)) return;
                      start_reply(std::move(answering), model.tokenizer, std::move(*request));
                    });
            };
          });
}

void Dispatcher::summarise(Post post, SummaryReader read) {
  offload(std::move(post), [this, read](const JobPtr& job, std::string body,
                                        const MemoryMeter& meter) {
    const ServedModel& model = job->model->served();
    const ModelFacts& facts = job->model->facts();
    const auto request = std::make_shared<SummaryRequest>(read(std::move(body), model, meter));
    fit_texts(*request, longest_text(facts, context_to_expect(*job->model)));
    require_memory(*job->claim, bytes_to_start(*request, model.summary_width));
    return [this, job, request, &facts] {
      enter(job, request->keep_for,
            [request, &facts, refuse = job->post.refuse](Answering answering, uint32_t context) {
              fit_texts(*request, longest_text(facts, context));
              start_summaries(std::move(answering), std::move(*request), refuse);
            });
    };
  });
}

// Or throws, if the request is not to wait for it.
uint32_t Dispatcher::context_to_expect(const Model& model) const {
  const ClusterStatus status = model.cluster().status();
  require_loadable(model, status);
  return model.facts().context_in(status);
}

void Dispatcher::require_loadable(const Model& model, const ClusterStatus& status) const {
  if (status.is_pinned && !status.accepting) throw not_ready(status.detail);
  if (status.presence == Presence::kUnloaded && !loads_on_demand_) {
    throw ApiError{.message = concat(model.facts().name, " is not loaded, and the server has ",
                                     "--no-models-autoload; POST its name to /models/load"),
                   .param = "model",
                   .code = "model_not_loaded"};
  }
}

// The exchange keeps the job while it waits, so a client that leaves gives up its place.
void Dispatcher::enter(const JobPtr& job, KeepFor keep_for, Start start) {
  if (!job->post.exchange->open()) return;
  const auto go_in = [this](Job& own, const ClusterStatus& status) {
    if (!status.accepting) throw not_ready(status.detail);
    std::exchange(own.start, {})(
        {server_, own.model->cluster(), metrics_.of_model(own.model->index()), own.post.exchange,
         own.claim, std::move(own.visit), own.arrival},
        status.accepted_context_tokens);
  };
  job->start = std::move(start);
  Cluster& cluster = job->model->cluster();
  if (const ClusterStatus status = cluster.status(); status.is_pinned) return go_in(*job, status);

  job->post.exchange->on_interruption([job](Interruption cause) {
    job->visit.reset();
    if (cause == Interruption::kServerStopping) job->post.refuse(server_stopping());
  });
  const auto on_entry = [&cluster, go_in, post = server_.poster(),
                         waiting = std::weak_ptr(job)](const std::string& refusal) {
    post([go_in, waiting, refusal, status = cluster.status()] {
      const JobPtr own = waiting.lock();
      if (!own || !own->visit) return;
      own->refuse_if_it_throws([&] {
        if (refusal.empty()) return go_in(*own, status);
        throw ApiError{.status = 503,
                       .message = concat(own->model->facts().name,
                                         " cannot be loaded: ", public_cause(refusal, "the log")),
                       .code = "model_not_loaded"};
      });
      own->visit.reset();
    });
  };
  job->visit = std::make_shared<Visit>(cluster, on_entry, keep_for);
}

void Dispatcher::visit_only(const JobPtr& job, const ReplyRequest& request) {
  const HttpResponse response{.body = request.mere_answer};
  if (request.keep_for == Clock::duration()) {
    job->model->cluster().unload();
    return job->post.exchange->respond(response);
  }
  require_loadable(*job->model, job->model->cluster().status());
  enter(job, request.keep_for, [response](const Answering& answering, uint32_t /*context*/) {
    answering.exchange->respond(response);
  });
}

// If not, it has been refused, or this throws.
bool Dispatcher::finds_room(const ReplyRequest& request, uint32_t context, Job& job) {
  try {
    require_room(request, context);
    return true;
  } catch (const ApiError& error) {
    if (!request.overflow_in_stream) throw;
    LoggedExchange& exchange = *job.post.exchange;
    metrics_.refused(error.status);
    exchange.record().status = error.status;
    exchange.record().error = error.code;
    exchange.begin_events(request.format->keep_alive());
    exchange.send(request.format->opening(/*prompt_tokens=*/0));
    exchange.send(request.format->failure(error));
    exchange.end();
    return false;
  }
}

}  // namespace shoal::gateway
