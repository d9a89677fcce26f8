#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <algorithm>
#include <exception>
#include <map>
#include <new>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "coordinator/gateway/http/connection.h"
#include "coordinator/gateway/http/http_server.h"

namespace shoal::gateway {
namespace {

namespace asio = boost::asio;

constexpr size_t kOffloadThreads = 4;
constexpr auto kFlushTime = std::chrono::seconds(1);
// Beyond those that are busy: for probes, and for telling a client that there is no room.
constexpr rlim_t kSpareConnections = 64;
// For the rest of the process: links to workers, and model files.
constexpr rlim_t kOtherDescriptors = 1024;

// Raises the process's limit on descriptors as far as it must and may. If that is not enough,
// allows fewer connections.
HttpLimits within_descriptor_limit(HttpLimits limits) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlim_t wanted = limits.connections + kSpareConnections + kOtherDescriptors;
  if (files.rlim_cur >= wanted) return limits;
  files.rlim_cur = std::min(wanted, files.rlim_max);
  if (setrlimit(RLIMIT_NOFILE, &files) != 0) getrlimit(RLIMIT_NOFILE, &files);

  const rlim_t others = std::min(kOtherDescriptors, files.rlim_cur / 4) + kSpareConnections;
  const rlim_t room = std::max(files.rlim_cur, others + 1) - others;
  if (room < limits.connections) {
    spdlog::warn("serving at most {} connections at once, since `ulimit -n` is {}", room,
                 files.rlim_cur);
    limits.connections = static_cast<uint32_t>(room);
  }
  return limits;
}

template <typename Step>
void run_or_abandon(HttpExchange& exchange, const Step& step) {
  try {
    step();
  } catch (const std::exception&) {
    exchange.abandon();
  }
}

}  // namespace

class HttpServer::Impl {
 public:
  Impl(const std::string& host, uint16_t port, const HttpOptions& options)
      : memory(options.limits.request_memory_bytes),
        listener_(*context, host, port, options.https),
        limits_(within_descriptor_limit(options.limits)) {}

  uint16_t port() const { return listener_.port(); }

  void start(HttpHandler& handler) {
    commons_.emplace(Commons{.handler = handler,
                             .limits = limits_,
                             .memory = memory,
                             .on_output_over_limit = [this] { shed_output(); },
                             .on_closed = [this](Connection& gone) { connections_.erase(&gone); }});
    listener_.start([this](std::shared_ptr<ClientSocket> socket) { adopt(std::move(socket)); });
    thread_ = std::thread([this] { run(); });
  }

  void stop() {
    pool.stop();
    pool.join();
    context->stop();
    if (thread_.joinable()) thread_.join();

    // From here on, this is the server's thread.
    listener_.close();
    context->restart();
    for (const auto& connection : all_connections()) connection->stop();
    context->run_for(kFlushTime);
    context->restart();
    for (const auto& connection : all_connections()) connection->close();
    context->run();
  }

  const std::shared_ptr<asio::io_context> context = std::make_shared<asio::io_context>();
  asio::thread_pool pool{kOffloadThreads};
  const MemoryBudget memory;

 private:
  // Whatever failed to allocate has lost its own client, and the others go on.
  void run() const {
    while (!context->stopped()) {
      try {
        context->run();
      } catch (const std::bad_alloc&) {
        spdlog::warn("a client was dropped for lack of memory");
      }
    }
  }

  void adopt(std::shared_ptr<ClientSocket> socket) {
    if (connections_.size() >= limits_.connections + kSpareConnections) {
      // At least the spare ones are not busy, and of those this has waited the longest.
      least([](const Connection& one) {
        return std::pair(one.busy(), one.last_request());
      }).close();
    }
    const auto connection = std::make_shared<Connection>(std::move(socket), *commons_);
    connections_.emplace(connection.get(), connection);
    connection->start();
  }

  // The largest backlog is not counted, so that a reply of any size can reach a client that reads.
  void shed_output() {
    // While one backlog is past the limit this is called for every token, so it must not search.
    if (const auto spared = spared_.lock(); spared && others_fit_beside(*spared)) return;
    while (!connections_.empty()) {
      Connection& largest =
          least([](const Connection& one) { return SIZE_MAX - one.unsent_bytes(); });
      spared_ = largest.weak_from_this();
      if (others_fit_beside(largest)) return;
      spdlog::warn("dropping a client with {} MiB unread, since replies have filled --http-memory",
                   largest.unsent_bytes() >> 20);
      largest.close();
    }
  }

  bool others_fit_beside(const Connection& one) const {
    return commons_->output.total() - one.unsent_bytes() <= limits_.memory_bytes;
  }

  template <typename Rank>
  Connection& least(Rank rank) const {
    return *std::ranges::min_element(connections_, {}, [&](const auto& entry) {
              return rank(*entry.second);
            })->second;
  }

  // A copy, since closing one changes the set.
  std::vector<std::shared_ptr<Connection>> all_connections() const {
    std::vector<std::shared_ptr<Connection>> all;
    for (const auto& [address, connection] : connections_) all.push_back(connection);
    return all;
  }

  Listener listener_;
  const HttpLimits limits_;
  std::optional<Commons> commons_;
  std::map<const Connection*, std::shared_ptr<Connection>> connections_;
  std::weak_ptr<Connection> spared_;  // had the largest backlog, when that was last sought
  std::thread thread_;
};

HttpServer::HttpServer(const std::string& host, uint16_t port, const HttpOptions& options)
    : impl_(std::make_unique<Impl>(host, port, options)) {}

HttpServer::~HttpServer() { impl_->stop(); }

uint16_t HttpServer::port() const { return impl_->port(); }

const MemoryBudget& HttpServer::memory() const { return impl_->memory; }

void HttpServer::start(HttpHandler& handler) { impl_->start(handler); }

HttpServer::Post HttpServer::poster() const {
  return [context = impl_->context](Task task) { asio::post(*context, std::move(task)); };
}

void HttpServer::offload(std::shared_ptr<HttpExchange> exchange, std::function<Task()> work) {
  asio::post(impl_->pool,
             [post = poster(), exchange = std::move(exchange), work = std::move(work)] {
               run_or_abandon(*exchange, [&] {
                 post([exchange, task = work()] { run_or_abandon(*exchange, task); });
               });
             });
}

}  // namespace shoal::gateway
