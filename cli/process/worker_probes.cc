#include "cli/process/worker_probes.h"

#include "coordinator/gateway/telemetry/metrics.h"
#include "proto/transport/log.h"

namespace shoal::cli {
namespace {

using gateway::HttpResponse;

HttpResponse plain(unsigned status, const std::string& line) {
  return {.status = status, .body = line + "\n", .content_type = "text/plain"};
}

}  // namespace

WorkerProbes::WorkerProbes(const Address& address) : server_(address.host, address.port) {
  server_.start(*this);
  log_info("probes and metrics are at http://", Address{address.host, server_.port()}.text());
}

void WorkerProbes::handle(gateway::HttpRequest request,
                          const std::shared_ptr<gateway::HttpExchange>& exchange) {
  if (request.method == "GET" || request.method == "HEAD") {
    return exchange->respond(answer(request.path));
  }
  exchange->set_header("Allow", "GET");
  exchange->respond(plain(405, "this port takes only GET requests"));
}

HttpResponse WorkerProbes::refusal(const gateway::HttpRequest& /*head*/, unsigned status,
                                   const std::string& cause) {
  return plain(status, cause);
}

HttpResponse WorkerProbes::answer(const std::string& path) const {
  if (path == "/live") return plain(200, "ok");
  if (path == "/health") return ready_ ? plain(200, "ok") : plain(503, "starting or stopping");
  if (path == "/metrics") {
    return {.body = gateway::process_metrics(), .content_type = gateway::kMetricsContentType};
  }
  return plain(404, "a worker has only /live, /health and /metrics");
}

}  // namespace shoal::cli
