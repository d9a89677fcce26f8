#pragma once

#include <ctime>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/gateway/catalog.h"
#include "coordinator/gateway/drain.h"
#include "coordinator/gateway/http/access.h"
#include "coordinator/gateway/telemetry/metrics.h"

namespace shoal::gateway {

// A GET that has been admitted.
struct Get {
  const HttpRequest& request;
  std::optional<Caller> caller;  // none for a stranger, who reaches only the keyless routes
};

// Answers the routes that tell of the server and its models. For the server's thread. They may
// throw an ApiError.
class Reporter {
 public:
  // For another thread, since it may have to read a vocabulary. It may throw an ApiError.
  using SlowReport = std::function<HttpResponse()>;

  // All must outlive it. The catalog is empty until the models are known.
  Reporter(const std::optional<Catalog>& catalog, const Drain& drain, const Metrics& metrics,
           const HttpServer& server)
      : catalog_(catalog), drain_(drain), metrics_(metrics), server_(server) {}

  // Throws unless some model takes requests. Returns how many can run at once.
  uint32_t require_accepting() const;

  HttpResponse live(const Get& get) const;
  HttpResponse health(const Get& get) const;
  HttpResponse readiness(const Get& get) const;
  HttpResponse models(const Get& get) const;
  HttpResponse model(const Get& get) const;
  SlowReport props(const Get& get) const;
  HttpResponse openapi(const Get& get) const;
  HttpResponse cluster(const Get& get) const;
  HttpResponse metrics(const Get& get) const;
  HttpResponse ollama_tags(const Get& get) const;
  HttpResponse ollama_running(const Get& get) const;
  HttpResponse ollama_version(const Get& get) const;

 private:
  std::vector<ModelState> states() const;
  // Why no request would be taken; nothing if one would.
  std::optional<std::string> why_closed(std::span<const ModelState> models) const;
  const Catalog::Model& model_asked_for(const Get& get) const;

  const std::optional<Catalog>& catalog_;
  const Drain& drain_;
  const Metrics& metrics_;
  const HttpServer& server_;
  const std::time_t created_ = std::time(nullptr);
  const ModelFacts unknown_;
};

}  // namespace shoal::gateway
