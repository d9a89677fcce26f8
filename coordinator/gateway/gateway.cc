#include "coordinator/gateway/gateway.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "coordinator/gateway/dispatcher.h"
#include "coordinator/gateway/page/page.h"
#include "coordinator/gateway/queue_limit.h"
#include "coordinator/gateway/reporter.h"
#include "coordinator/gateway/request_memory.h"
#include "coordinator/gateway/telemetry/ollama_reports.h"
#include "engine/base/lower_case.h"

namespace shoal::gateway {
namespace {

using Asker = std::optional<Caller>;

constexpr const char* kVersion = "/v1";
constexpr const char* kSuccess = R"({"success":true})";

LazyText load(const Catalog::Model& model) {
  model.cluster().load();
  return LazyText(kSuccess);
}

LazyText unload(const Catalog::Model& model) {
  if (model.cluster().status().is_pinned) {
    throw ApiError{.message = concat(model.facts().name, " is pinned, and stays loaded"),
                   .param = "model",
                   .code = "model_pinned"};
  }
  model.cluster().unload();
  return LazyText(kSuccess);
}

LazyText show(const Catalog::Model& model) {
  return LazyText(ollama_show({&model.facts(), model.cluster().status()}, model.served()));
}

// Whoever can reach the port should not thereby be able to fill the disk, or empty it.
void refuse_to_manage_files(const HttpRequest& request) {
  constexpr std::string_view kOfOllama[] = {"/api/pull", "/api/push", "/api/create", "/api/copy",
                                            "/api/delete"};
  if (std::ranges::count(kOfOllama, request.path) == 0) return;
  throw ApiError{.status = 403,
                 .message =
                     "models are not downloaded, made or deleted over the network; use "
                     "`shoal pull` or `shoal rm` on the server",
                 .code = "not_offered"};
}

}  // namespace

class Gateway::Impl final : public HttpHandler {
 public:
  explicit Impl(const GatewayOptions& options)
      : access_(options.access),
        max_queue_(options.max_queue),
        has_page_(!options.no_page),
        loads_on_demand_(options.loads_on_demand),
        server_(options.host, options.port, options.http) {
    server_.start(*this);
  }

  uint16_t port() const { return server_.port(); }

  void attach(std::vector<Listing> models) {
    server_.poster()([this, models = std::move(models)] {
      dispatcher_.emplace(server_, catalog_.emplace(models), metrics_, loads_on_demand_);
    });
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
      refuse_to_manage_files(request);
      const Route& route = find_route(request.path, exchange->record());
      exchange->record().path = route.path;
      if (request.method == "OPTIONS") return answer_preflight(route, request, *exchange);
      require_method(route, request, *exchange);
      const Asker asker = access_.identify(request);
      if (route.needs_key) require_key(request, asker, *exchange);
      if (route.path == "/") return exchange->respond(index());
      if (route.report != nullptr)
        return exchange->respond((reporter_.*route.report)({request, asker}));
      if (route.slow_report != nullptr)
        return offload(route, (reporter_.*route.slow_report)({request, asker}), exchange);
      require_plain_body(request, *exchange);
      dispatch(route, {std::move(request.body), asker->key, exchange,
                       [this, &route, exchange](const ApiError& error) {
                         refuse(route.path, error, *exchange);
                       }});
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
  // A report to GET; or one of the others, to POST.
  struct Route {
    std::string_view path;  // one that ends in a slash stands for all below it
    HttpResponse (Reporter::*report)(const Get&) const = nullptr;
    Reporter::SlowReport (Reporter::*slow_report)(const Get&) const = nullptr;
    RequestReader read = nullptr;
    SummaryReader summarise = nullptr;
    TextTask task = nullptr;
    LazyText (*manage)(const Catalog::Model&) = nullptr;
    bool needs_key = true;

    const char* method() const {
      return report != nullptr || slow_report != nullptr ? "GET" : "POST";
    }
  };

  // openapi.json describes each.
  static std::span<const Route> routes() {
    static constexpr Route kRoutes[] = {
        {.path = "/v1/chat/completions", .read = read_chat_request},
        {.path = "/v1/completions", .read = read_completion_request},
        {.path = "/v1/responses", .read = read_responses_request},
        {.path = "/v1/messages", .read = read_messages_request},
        {.path = "/v1/messages/count_tokens", .task = count_message_tokens},
        {.path = "/v1/embeddings", .summarise = read_embeddings_request},
        {.path = "/v1/rerank", .summarise = read_rerank_request},
        {.path = "/v1/reranking", .summarise = read_rerank_request},
        {.path = "/models/load", .manage = load},
        {.path = "/models/unload", .manage = unload},
        {.path = "/v1/models", .report = &Reporter::models},
        {.path = "/v1/models/", .report = &Reporter::model},
        {.path = "/completion", .read = read_native_completion_request},
        {.path = "/infill", .read = read_infill_request},
        {.path = "/tokenize", .task = tokenize},
        {.path = "/detokenize", .task = detokenize},
        {.path = "/apply-template", .task = apply_template},
        {.path = "/api/chat", .read = read_ollama_chat},
        {.path = "/api/generate", .read = read_ollama_generate},
        {.path = "/api/embed", .summarise = read_ollama_embed},
        {.path = "/api/embeddings", .summarise = read_ollama_embeddings},
        {.path = "/api/show", .manage = show},
        {.path = "/api/tags", .report = &Reporter::ollama_tags},
        {.path = "/api/ps", .report = &Reporter::ollama_running},
        {.path = "/api/version", .report = &Reporter::ollama_version},
        {.path = "/props", .slow_report = &Reporter::props},
        {.path = "/", .report = &Reporter::live, .needs_key = false},
        {.path = "/openapi.json", .report = &Reporter::openapi},
        {.path = "/v1/health", .report = &Reporter::health, .needs_key = false},
        {.path = "/health", .report = &Reporter::health, .needs_key = false},
        {.path = "/ready", .report = &Reporter::readiness, .needs_key = false},
        {.path = "/live", .report = &Reporter::live, .needs_key = false},
        {.path = "/cluster", .report = &Reporter::cluster},
        {.path = "/metrics", .report = &Reporter::metrics},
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

  HttpResponse refusal(std::string_view path, const ApiError& error, RequestRecord& record) {
    metrics_.refused(error.status);
    record.status = error.status;
    record.error = error.code;
    if (path.starts_with("/api/"))
      return {.status = error.status, .body = ollama_error_json(error)};
    if (!path.starts_with("/v1/messages") && !path.starts_with("/messages"))
      return error.response();
    return {.status = error.status, .body = anthropic_error_json(error)};
  }

  void refuse(std::string_view path, const ApiError& error, LoggedExchange& exchange) {
    if (error.status == 429) exchange.set_header("Retry-After", "1");
    exchange.respond(refusal(path, error, exchange.record()));
  }

  static HttpResponse index() {
    std::string list;
    for (const Route& route : routes()) {
      list += concat(list.empty() ? "\"" : ",\"", route.method(), " ", route.path, "\"");
    }
    return {.body = concat(R"({"server":"shoal","routes":[)", list, "]}")};
  }

  void offload(const Route& route, const Reporter::SlowReport& report,
               const std::shared_ptr<LoggedExchange>& exchange) {
    server_.offload(exchange, [=, this, &route]() -> HttpServer::Task {
      try {
        return [exchange, response = report()] { exchange->respond(response); };
      } catch (const ApiError& error) {
        return [=, this, &route] { refuse(route.path, error, *exchange); };
      }
    });
  }

  void dispatch(const Route& route, Post post) {
    require_queue_room(drain_.open_replies(), reporter_.require_accepting(), max_queue_);
    drain_.watch(post.exchange);
    if (route.read != nullptr) return dispatcher_->generate(std::move(post), route.read);
    if (route.summarise != nullptr) return dispatcher_->summarise(std::move(post), route.summarise);
    dispatcher_->answer(std::move(post), [&route](const Catalog::Model& model, std::string body,
                                                  const MemoryMeter& meter) {
      return route.task != nullptr ? route.task(std::move(body), model.served(), meter)
                                   : route.manage(model);
    });
  }

  const AccessRules access_;
  const uint32_t max_queue_;
  const bool has_page_;
  const bool loads_on_demand_;
  Metrics metrics_;
  Drain drain_;
  // These two are set once, on the server's thread.
  std::optional<Catalog> catalog_;
  std::optional<Dispatcher> dispatcher_;
  const Reporter reporter_{catalog_, drain_, metrics_, server_};
  HttpServer server_;  // last, so that it stops first
};

Gateway::Gateway(const GatewayOptions& options) : impl_(std::make_unique<Impl>(options)) {}

Gateway::~Gateway() = default;

uint16_t Gateway::port() const { return impl_->port(); }

void Gateway::attach(std::vector<Listing> models) { impl_->attach(std::move(models)); }

void Gateway::drain(std::chrono::milliseconds timeout) { impl_->drain(timeout); }

}  // namespace shoal::gateway
