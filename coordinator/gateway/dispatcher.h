#pragma once

#include <functional>
#include <memory>
#include <string>

#include "coordinator/gateway/answering.h"
#include "coordinator/gateway/api/apis.h"
#include "coordinator/gateway/catalog.h"

namespace shoal::gateway {

// It may go to one who has no key, so it leaves out a cause that may name a file.
ApiError not_ready(const std::string& cause);

// A POST that has been admitted.
struct Post {
  std::string body;
  uint32_t key = 0;
  std::shared_ptr<LoggedExchange> exchange;
  std::function<void(const ApiError&)> refuse;  // as its API spells errors
};

// Takes a request from its body to its model, and loads that if need be. Parsing, rendering and
// tokenizing happen away from the thread that feeds the open streams. Its methods are for that
// thread, and throw an ApiError if there is no memory for the body.
class Dispatcher {
 public:
  using Model = Catalog::Model;
  // Runs on another thread, and may throw an ApiError. It gets the model that the body names.
  using Question = std::function<LazyText(const Model&, std::string body, const MemoryMeter&)>;

  // All must last until the server has stopped.
  Dispatcher(HttpServer& server, const Catalog& catalog, Metrics& metrics, bool loads_on_demand)
      : server_(server), catalog_(catalog), metrics_(metrics), loads_on_demand_(loads_on_demand) {}

  void generate(Post post, RequestReader read);
  void summarise(Post post, SummaryReader read);
  // For what needs no worker.
  void answer(Post post, Question question);

 private:
  struct Job;
  using JobPtr = std::shared_ptr<Job>;
  // Returns what the server's thread does next. Either may throw an ApiError.
  using Work = std::function<HttpServer::Task(const JobPtr&, std::string body, const MemoryMeter&)>;
  // Given the context that the model has.
  using Start = std::function<void(Answering, uint32_t context)>;

  void offload(Post post, Work work);
  uint32_t context_to_expect(const Model& model) const;
  void require_loadable(const Model& model, const ClusterStatus& status) const;
  void enter(const JobPtr& job, KeepFor keep_for, Start start);
  void visit_only(const JobPtr& job, const ReplyRequest& request);
  bool finds_room(const ReplyRequest& request, uint32_t context, Job& job);

  HttpServer& server_;
  const Catalog& catalog_;
  Metrics& metrics_;
  bool loads_on_demand_;
};

}  // namespace shoal::gateway
