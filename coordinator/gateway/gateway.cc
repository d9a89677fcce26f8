#include "coordinator/gateway/gateway.h"

#include <ctime>
#include <optional>
#include <span>
#include <utility>

#include "coordinator/gateway/api/apis.h"
#include "coordinator/gateway/api/boundaries.h"
#include "coordinator/gateway/api/common_fields.h"
#include "coordinator/gateway/drain.h"
#include "coordinator/gateway/page/page.h"
#include "coordinator/gateway/queue_limit.h"
#include "coordinator/gateway/replier.h"
#include "coordinator/gateway/request_memory.h"
#include "coordinator/gateway/telemetry/metrics.h"
#include "coordinator/gateway/telemetry/reports.h"
#include "coordinator/gateway/telemetry/request_log.h"
#include "engine/base/error.h"
#include "engine/base/lower_case.h"

namespace shoal::gateway {
namespace {

using ExchangePtr = std::shared_ptr<LoggedExchange>;
using ClaimPtr = std::shared_ptr<MemoryClaim>;
using Asker = std::optional<Caller>;  // none for a stranger, who reaches only the keyless routes

constexpr const char* kVersion = "/v1";
constexpr const char* kHealthy = R"({"status":"ok"})";

// It may go to one who has no key. A path has no certain end, so a cause that may hold one is left
// out whole.
ApiError not_ready(const std::string& cause) {
  const bool may_name_file =
      cause.find('/') != std::string::npos || lower_case(cause).find(".gguf") != std::string::npos;
  return {.status = 503,
          .message =
              "not ready: " + (cause.empty() || may_name_file ? "`shoal status` says why" : cause),
          .code = "not_ready"};
}

}  // namespace

class Gateway::Impl final : public HttpHandler {
 public:
  explicit Impl(const GatewayOptions& options)
      : access_(options.access),
        max_queue_(options.max_queue),
        has_page_(!options.no_page),
        server_(options.host, options.port, options.http) {
    server_.start(*this);
  }

  uint16_t port() const { return server_.port(); }

  void attach(Service service) {
    server_.poster()([this, service = std::move(service)] { service_.emplace(service); });
  }

  void drain(std::chrono::milliseconds timeout) { drain_.run(server_.poster(), timeout); }

  bool wants_body(const HttpRequest& head) override { return access_.admits(head); }

  void handle(HttpRequest request, const std::shared_ptr<HttpExchange>& plain) override {
    const auto exchange = std::make_shared<LoggedExchange>(request, plain);
    try {
      if (request.path == "/") exchange->set_header("Vary", "Accept");
      if (const PageFile* file = has_page_ ? page_file_for(request) : nullptr) {
        exchange->record().path = kPagePath;
        return send_page_file(*file, *exchange);
      }
      admit_origin(request, *exchange);
      const Route& route = find_route(request.path, exchange->record());
      exchange->record().path = route.path;
      if (request.method == "OPTIONS") return answer_preflight(route, request, *exchange);
      require_method(route, request, *exchange);
      const Asker asker = access_.identify(request);
      if (route.needs_key) require_key(request, asker, *exchange);
      if (route.report != nullptr) return exchange->respond((this->*route.report)(asker));
      require_plain_body(request, *exchange);
      if (route.task != nullptr) return perform(route, std::move(request.body), exchange);
      generate(route, std::move(request.body), asker->key, exchange);
    } catch (...) {
      refuse(request.path, current_error(), *exchange);
    }
  }

  HttpResponse refusal(const HttpRequest& head, unsigned status,
                       const std::string& cause) override {
    RequestRecord record(head);
    HttpResponse response = refusal(
        head.path, {.status = status, .message = cause, .code = status == 429 ? kMemoryFull : ""},
        record);
    record.log();
    return response;
  }

 private:
  // A report to GET; or a generation, or a task for the tokenizer, to POST.
  struct Route {
    std::string_view path;  // one that ends in a slash stands for all below it
    HttpResponse (Impl::*report)(Asker) const = nullptr;
    RequestReader read = nullptr;
    TextTask task = nullptr;
    bool needs_key = true;

    const char* method() const { return report != nullptr ? "GET" : "POST"; }
  };

  // openapi.json describes each.
  static std::span<const Route> routes() {
    static constexpr Route kRoutes[] = {
        {.path = "/v1/chat/completions", .read = read_chat_request},
        {.path = "/v1/completions", .read = read_completion_request},
        {.path = "/v1/responses", .read = read_responses_request},
        {.path = "/v1/messages", .read = read_messages_request},
        {.path = "/v1/messages/count_tokens", .task = count_message_tokens},
        {.path = "/v1/models", .report = &Impl::models},
        {.path = "/v1/models/", .report = &Impl::model},
        {.path = "/completion", .read = read_native_completion_request},
        {.path = "/infill", .read = read_infill_request},
        {.path = "/tokenize", .task = tokenize},
        {.path = "/detokenize", .task = detokenize},
        {.path = "/apply-template", .task = apply_template},
        {.path = "/props", .report = &Impl::props},
        {.path = "/", .report = &Impl::index, .needs_key = false},
        {.path = "/openapi.json", .report = &Impl::openapi},
        {.path = "/v1/health", .report = &Impl::health, .needs_key = false},
        {.path = "/health", .report = &Impl::health, .needs_key = false},
        {.path = "/ready", .report = &Impl::readiness, .needs_key = false},
        {.path = "/live", .report = &Impl::live, .needs_key = false},
        {.path = "/cluster", .report = &Impl::cluster},
        {.path = "/metrics", .report = &Impl::metrics},
    };
    return kRoutes;
  }

  static const Route* route_at(std::string_view path) {
    if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
    for (const Route& route : routes()) {
      const bool is_folder = route.path.size() > 1 && route.path.ends_with('/');
      if (is_folder ? path.starts_with(route.path) : path == route.path) return &route;
    }
    return nullptr;
  }

  // Clients differ in whether their base URL has /v1, so its routes are served without it too.
  static const Route& find_route(const std::string& path, RequestRecord& record) {
    for (const std::string& spelling : {path, kVersion + path}) {
      if (const Route* route = route_at(spelling)) return *route;
    }
    record.set_unknown_path(path);
    const bool is_doubled = path.starts_with(concat(kVersion, kVersion, "/"));
    throw ApiError{
        .status = 404,
        .message = concat(
            "there is nothing at ", path,
            is_doubled ? "; this client adds /v1 itself, so leave it out of the base URL" : ""),
        .code = "not_found"};
  }

  static void require_plain_body(const HttpRequest& request, HttpExchange& exchange) {
    const std::string encoding = lower_case(std::string(request.header("content-encoding")));
    if (encoding.empty() || encoding == "identity") return;
    exchange.set_header("Accept-Encoding", "identity");
    throw ApiError{
        .status = 415,
        .message = concat("the body has the Content-Encoding ", encoding, "; send it uncompressed"),
        .code = "unsupported_encoding"};
  }

  // A browser sends a plain POST from any page without asking first, so the refusal must be ours.
  void admit_origin(const HttpRequest& request, HttpExchange& exchange) const {
    const std::string origin(request.header("origin"));
    if (origin.empty()) return;
    if (!access_.allows_origin(request)) {
      throw ApiError{.status = 403,
                     .message = concat("pages from ", origin, " are not among the --cors-origins"),
                     .code = "origin_not_allowed"};
    }
    exchange.set_header("Access-Control-Allow-Origin", origin);
    exchange.set_header("Vary", "Origin");
  }

  static void answer_preflight(const Route& route, const HttpRequest& request,
                               HttpExchange& exchange) {
    exchange.set_header("Access-Control-Allow-Methods", route.method());
    exchange.set_header("Access-Control-Allow-Headers",
                        std::string(request.header("access-control-request-headers")));
    exchange.set_header("Access-Control-Max-Age", "600");
    exchange.respond({.status = 204});
  }

  static void require_method(const Route& route, const HttpRequest& request,
                             HttpExchange& exchange) {
    if ((request.method == "HEAD" ? "GET" : request.method) == route.method()) return;
    exchange.set_header("Allow", route.method());
    throw ApiError{.status = 405,
                   .message = concat(request.path, " takes ", route.method(), " requests"),
                   .code = "method_not_allowed"};
  }

  void require_key(const HttpRequest& request, Asker asker, HttpExchange& exchange) const {
    if (!access_.allows_host(request.header("host"))) {
      throw ApiError{.status = 403,
                     .message = concat("to answer as ", request.header("host"),
                                       ", the server needs an --api-key or that name among its "
                                       "--cors-origins"),
                     .code = "host_not_allowed"};
    }
    if (asker) return;
    exchange.set_header("WWW-Authenticate", "Bearer");
    throw ApiError{.status = 401,
                   .message = "the API key is missing or wrong; send 'Authorization: Bearer KEY'",
                   .code = "invalid_api_key"};
  }

  void count_refusal(const ApiError& error, RequestRecord& record) {
    metrics_.refused(error.status);
    record.status = error.status;
    record.error = error.code;
  }

  HttpResponse refusal(std::string_view path, const ApiError& error, RequestRecord& record) {
    count_refusal(error, record);
    if (!path.starts_with("/v1/messages") && !path.starts_with("/messages"))
      return error.response();
    return {.status = error.status, .body = anthropic_error_json(error)};
  }

  void refuse(std::string_view path, const ApiError& error, LoggedExchange& exchange) {
    if (error.status == 429) exchange.set_header("Retry-After", "1");
    exchange.respond(refusal(path, error, exchange.record()));
  }

  ClusterStatus status() const {
    ClusterStatus now =
        service_ ? service_->status() : ClusterStatus{.detail = "getting the model"};
    drain_.describe_in(now);
    return now;
  }

  ClusterStatus accepting_status() const {
    ClusterStatus now = status();
    if (!now.accepting) throw not_ready(now.detail);
    return now;
  }

  HttpResponse live(Asker) const { return {.body = kHealthy}; }

  HttpResponse probe(bool ClusterStatus::* passes, Asker asker) const {
    const ClusterStatus now = status();
    return now.*passes ? live(asker) : not_ready(asker ? now.detail : "").response();
  }

  HttpResponse health(Asker asker) const { return probe(&ClusterStatus::ready, asker); }
  HttpResponse readiness(Asker asker) const { return probe(&ClusterStatus::accepting, asker); }

  HttpResponse model(Asker) const {
    const ClusterStatus now = accepting_status();
    return {.body = model_report(service_->model.name, now, created_)};
  }

  HttpResponse models(Asker asker) const {
    return {.body = concat(R"({"object":"list","data":[)", model(asker).body, "]}")};
  }

  HttpResponse props(Asker) const {
    const ClusterStatus now = accepting_status();
    return {.body = props_report(service_->model, now)};
  }

  HttpResponse index(Asker) const {
    std::string list;
    for (const Route& route : routes()) {
      list += concat(list.empty() ? "\"" : ",\"", route.method(), " ", route.path, "\"");
    }
    return {.body = concat(R"({"server":"shoal","routes":[)", list, "]}")};
  }

  HttpResponse openapi(Asker) const { return {.body = std::string(openapi_description())}; }

  HttpResponse cluster(Asker asker) const {
    const std::string name = service_ ? service_->model.name : "";
    return {.body = cluster_report(name, status(), metrics_.token_totals(), asker->sees_usage)};
  }

  HttpResponse metrics(Asker asker) const {
    return {.body = metrics_.text(status(), server_.memory(), asker->sees_usage),
            .content_type = kMetricsContentType};
  }

  // Parsing, rendering and tokenizing happen away from the thread that feeds the open streams.
  // `work` gets the body, and the request's claim with a meter that adds to it. It returns what
  // that thread does next.
  template <typename Work>
  void offload(const Route& route, std::string body, const ExchangePtr& exchange, Work work) {
    require_queue_room(drain_.open_replies(), accepting_status().slots, max_queue_);
    const auto claim = std::make_shared<MemoryClaim>(server_.memory(), MemoryUse::kInput);
    require_memory(*claim, body.capacity());
    drain_.watch(exchange);
    server_.offload(exchange,
                    [this, &route, exchange, claim, body = std::move(body),
                     work = std::move(work)]() mutable -> HttpServer::Task {
                      try {
                        const ReadingMemory reading(*claim);
                        return work(std::move(body), claim, reading.meter());
                      } catch (...) {
                        claim->release();
                        return [this, &route, exchange, error = current_error()] {
                          refuse(route.path, error, *exchange);
                        };
                      }
                    });
  }

  void perform(const Route& route, std::string body, const ExchangePtr& exchange) {
    auto answer = [this, &route, exchange](std::string text, const ClaimPtr& claim,
                                           const MemoryMeter& meter) {
      const auto reply =
          std::make_shared<LazyText>(route.task(std::move(text), service_->model, meter));
      require_memory(*claim, reply->held_bytes());
      return [exchange, reply, claim] {
        exchange->respond_in_parts([reply, claim](size_t enough) { return reply->take(enough); });
      };
    };
    offload(route, std::move(body), exchange, std::move(answer));
  }

  void generate(const Route& route, std::string body, uint32_t key, const ExchangePtr& exchange) {
    auto prepare = [this, &route, exchange, key, arrival = Clock::now(),
                    context = accepting_status().accepted_context_tokens](
                       std::string text, const ClaimPtr& claim,
                       const MemoryMeter& meter) -> HttpServer::Task {
      ReplyRequest request = route.read(std::move(text), service_->model, meter);
      try {
        require_room(request, context);
      } catch (const ApiError& error) {
        if (!request.overflow_in_stream) throw;
        return [this, exchange, claim, error, format = request.format] {
          refuse_in_stream(error, *format, *exchange);
        };
      }
      request.generation.key = key;
      if (request.cache_prompt) {
        // A hit would tell one key's holder what another has asked.
        request.generation.tenant = key;
        request.generation.boundaries =
            find_boundaries(request.generation.prompt, service_->model.tokenizer,
                            service_->model.chat_template.dialect());
      }
      require_memory(*claim, bytes_to_start(request, context));
      return [this, exchange, claim, arrival, request = std::move(request)]() mutable {
        start_reply({server_, service_->generator, service_->model.tokenizer, metrics_},
                    std::move(request), claim, arrival, exchange);
      };
    };
    offload(route, std::move(body), exchange, std::move(prepare));
  }

  void refuse_in_stream(const ApiError& error, ReplyFormat& format, LoggedExchange& exchange) {
    count_refusal(error, exchange.record());
    exchange.begin_events(format.keep_alive());
    exchange.send(format.opening(/*prompt_tokens=*/0));
    exchange.send(format.failure(error));
    exchange.end();
  }

  const AccessRules access_;
  const uint32_t max_queue_;
  const bool has_page_;
  const std::time_t created_ = std::time(nullptr);
  Metrics metrics_;
  Drain drain_;
  std::optional<Service> service_;  // set once, on the server's thread
  HttpServer server_;               // last, so that it stops first
};

Gateway::Gateway(const GatewayOptions& options) : impl_(std::make_unique<Impl>(options)) {}

Gateway::~Gateway() = default;

uint16_t Gateway::port() const { return impl_->port(); }

void Gateway::attach(Service service) { impl_->attach(std::move(service)); }

void Gateway::drain(std::chrono::milliseconds timeout) { impl_->drain(timeout); }

}  // namespace shoal::gateway
