#include "worker/server.h"

#include <list>
#include <thread>

#include "engine/backend/backend.h"
#include "engine/base/error.h"
#include "proto/event_loop.h"
#include "proto/log.h"
#include "proto/wire.h"
#include "worker/memory.h"
#include "worker/session.h"

namespace shoal {
namespace {

constexpr std::chrono::seconds kRejoinInterval{1};

}  // namespace

class WorkerServer::Impl {
 public:
  Impl(std::unique_ptr<Backend> backend, const WorkerOptions& options)
      : options_(options),
        address_(parse_address(options.listen)),
        resources_{
            .backend = std::move(backend),
            .weights = worker::WeightStore({.model_dir = options.model_dir,
                                            .cache_dir = options.cache_dir,
                                            .cache_size = options.cache_size,
                                            .on_loopback = address_.is_loopback()}),
            .memory_bytes = options.memory_bytes != 0 ? options.memory_bytes : usable_memory(),
            .speed = options.speed},
        loop_(options.security) {
    if (!options.join.empty()) parse_address(options.join);
    if (!options.advertise.empty() && parse_address(options.advertise).port == 0) {
      fail("cannot advertise ", options.advertise, ": name the port to dial");
    }
    welcome_.set_protocol_version(kProtocolVersion);
    welcome_.set_worker_id(random_id());
    welcome_.set_device(resources_.backend->name());
    welcome_.set_memory_bytes(resources_.memory_bytes);
    welcome_.set_machine_id(machine_id());
    if (options.memory_bytes == 0) welcome_.set_machine_memory_bytes(available_memory());

    address_ = loop_.listen_as_worker(
        address_, [this](CoordinatorStream::Ptr stream) { admit(std::move(stream)); },
        [this](PeerStream::Ptr stream) {
          if (session_) session_->adopt(std::move(stream));
        },
        resources_.weights.service());
    thread_ = std::jthread([this] { serve(); });
  }

  ~Impl() {
    loop_.post([this] {
      stopping_ = true;
      if (session_) session_->end();
    });
  }

  std::string address() const { return address_.text(); }

 private:
  void serve() {
    while (!stopping_) {
      const Clock::time_point next_join = keep_joined();
      if (session_ && session_->has_work()) {
        session_->work();
      } else if (!session_ || !loop_.spin(session_->awake_until())) {
        loop_.wait(next_join);
      }
      if (session_ && session_->ended()) session_.reset();
    }
  }

  void admit(CoordinatorStream::Ptr stream) {
    CoordinatorStream& caller = *stream;
    const auto place = callers_.insert(callers_.end(), std::move(stream));
    const auto in_session = [this, &caller] { return session_ && session_->is_with(caller); };
    caller.on_message = [this, place, in_session](v1::Command& command) {
      if (in_session()) return session_->receive(command);
      if (command.has_hello()) return greet(place, command.hello());
      callers_.erase(place);
    };
    caller.on_end = [this, place, in_session](const std::string&) {
      if (in_session()) {
        log_info("the coordinator has left");
        session_->end();
      } else {
        callers_.erase(place);
      }
    };
  }

  void greet(std::list<CoordinatorStream::Ptr>::iterator caller, const v1::Hello& hello) {
    v1::Report report;
    v1::Welcome& welcome = *report.mutable_welcome() = welcome_;
    if (hello.protocol_version() != kProtocolVersion) {
      welcome.set_refusal(concat("it speaks protocol version ", kProtocolVersion,
                                 ", and the coordinator version ", hello.protocol_version()));
    } else if (session_) {
      welcome.set_refusal("it is serving another coordinator");
    }
    (*caller)->send(report);
    if (!welcome.refusal().empty()) return;
    log_info("serving the coordinator at ", (*caller)->peer_host());
    session_.emplace(loop_, resources_, std::move(*caller), hello.session());
    callers_.erase(caller);
  }

  // Returns when to call it again.
  Clock::time_point keep_joined() {
    if (options_.join.empty() || roster_) return Clock::time_point::max();
    if (Clock::now() < next_join_) return next_join_;
    v1::JoinRequest request;
    request.set_address(options_.advertise.empty() ? address() : options_.advertise);
    roster_ = loop_.dial_coordinator(options_.join);
    roster_->send(request);
    roster_->on_end = [this](const std::string& cause) {
      if (std::exchange(join_trouble_, cause) != cause) {
        log_warning("waiting to join ", options_.join, ": ", cause);
      }
      next_join_ = Clock::now() + kRejoinInterval;
      roster_.reset();
    };
    return Clock::time_point::max();
  }

  const WorkerOptions options_;
  Address address_;
  worker::Resources resources_;
  v1::Welcome welcome_;
  EventLoop loop_;
  std::list<CoordinatorStream::Ptr> callers_;  // yet to say hello, or refused
  std::optional<worker::Session> session_;
  RosterStream::Ptr roster_;
  Clock::time_point next_join_;
  std::string join_trouble_;
  bool stopping_ = false;
  std::jthread thread_;
};

WorkerServer::WorkerServer(std::unique_ptr<Backend> backend, const WorkerOptions& options)
    : impl_(std::make_unique<Impl>(std::move(backend), options)) {}

WorkerServer::~WorkerServer() = default;

std::string WorkerServer::address() const { return impl_->address(); }

}  // namespace shoal
