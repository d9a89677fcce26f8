#include "worker/server.h"

#include <malloc.h>

#include <algorithm>
#include <future>
#include <list>
#include <thread>

#include "engine/backend/backend.h"
#include "engine/base/error.h"
#include "engine/base/random_id.h"
#include "engine/model/footprint.h"
#include "proto/transport/event_loop.h"
#include "proto/transport/log.h"
#include "proto/wire/wire.h"
#include "worker/joiner.h"
#include "worker/memory.h"
#include "worker/session.h"

namespace shoal {
namespace {

uint64_t memory_of(const WorkerOptions& options) {
  if (options.memory_bytes != 0) return options.memory_bytes;
  return options.gpu_memory ? options.gpu_memory->bytes : plannable_memory();
}

// Workers with one id draw on the same memory. To the planner, a card is a machine of its own.
void describe_machine(const WorkerOptions& options, v1::Welcome& welcome) {
  const std::optional<GpuMemory>& gpu = options.gpu_memory;
  const bool in_ram = !gpu || gpu->is_ram();
  welcome.set_machine_id(in_ram ? machine_id() : concat(machine_id(), "/", gpu->card));
  if (options.memory_bytes != 0) return;
  welcome.set_machine_memory_bytes(in_ram ? less_margin(available_memory()) : gpu->bytes);
}

}  // namespace

class WorkerServer::Impl {
 public:
  Impl(const OpenBackend& open_backend, const WorkerOptions& options)
      : address_(parse_address(options.listen)),
        resources_{.open_backend = open_backend,
                   .open_checked = options.open_checked,
                   .device = open_backend()->name(),
                   .speed = options.speed,
                   .weights = worker::WeightStore({.model_dir = options.model_dir,
                                                   .cache_dir = options.cache_dir,
                                                   .cache_size = options.cache_size,
                                                   .on_loopback = address_.is_loopback()}),
                   .berths = worker::Berths(memory_of(options)),
                   .keep_weights = options.keep_weights},
        loop_(options.security) {
    // Where another allocator stands in for glibc's, the first trim sets that one up, and it aborts
    // later if two sessions' threads were the first at once.
    malloc_trim(0);
    if (!options.join.empty()) parse_address(options.join);
    if (!options.advertise.empty() && parse_address(options.advertise).port == 0) {
      fail("cannot advertise ", options.advertise, ": name the port to dial");
    }
    welcome_.set_protocol_version(kProtocolVersion);
    welcome_.set_worker_id(random_id());
    welcome_.set_memory_bytes(resources_.berths.memory_bytes());
    welcome_.set_allocation_granule(options.allocation_granule);
    describe_machine(options, welcome_);

    address_ = loop_.listen_as_worker(
        address_, [this](CoordinatorStream::Ptr stream) { admit(std::move(stream)); },
        [this](PeerStream::Ptr stream) { adopt(std::move(stream)); },
        {&resources_.weights.service(), &resources_.pulse.service()});
    if (!options.join.empty()) {
      joiner_.emplace(loop_, options.join,
                      options.advertise.empty() ? address() : options.advertise);
    }
    thread_ = std::jthread([this] { serve(); });
  }

  ~Impl() {
    loop_.post([this] {
      leaving_ = true;
      for (worker::Session& session : sessions_) session.end();
    });
  }

  std::string address() const { return address_.text(); }

  bool drain(std::chrono::milliseconds timeout) {
    loop_.post([this] {
      leaving_ = true;
      joiner_.reset();
      for (worker::Session& session : sessions_) session.announce_leaving();
    });
    return left_.get_future().wait_for(timeout) == std::future_status::ready;
  }

 private:
  using Caller = std::list<CoordinatorStream::Ptr>::iterator;

  // Sessions do the work. This thread only drives the loop while none of them does, and buries
  // them.
  void serve() {
    const auto may_leave = [this] {
      return leaving_ && std::ranges::all_of(sessions_, &worker::Session::forsaken);
    };
    while (!may_leave()) {
      taker_.wait_until(
          [&] { return may_leave() || std::ranges::any_of(sessions_, &worker::Session::is_over); });
      close_sessions();
    }
    left_.set_value();
    for (worker::Session& session : sessions_) session.end();
    taker_.wait_until([this] { return std::ranges::all_of(sessions_, &worker::Session::is_over); });
    close_sessions();
  }

  void close_sessions() {
    sessions_.remove_if([this](const worker::Session& session) {
      if (!session.is_over()) return false;
      peers_.remove_if([&](const Peer& peer) { return peer.session == &session; });
      worker::Berth& berth = session.berth();
      berth.keeping = loop_.at(session.last_heard() + resources_.keep_weights, [this, &berth] {
        resources_.weights.release(berth.number);
        berth.on_device.free("no coordinator has come for them");
        berth.backend.reset();
      });
      return true;
    });
  }

  // A link belongs to the session that its first message names.
  void adopt(PeerStream::Ptr stream) {
    const auto peer = peers_.insert(peers_.end(), {.stream = std::move(stream)});
    peer->stream->on_end = [this, peer](const std::string&) { peers_.erase(peer); };
    peer->stream->on_message = [this, peer](v1::PeerMessage& message) {
      const auto session = std::ranges::find(sessions_, message.session(), &worker::Session::id);
      if (session == sessions_.end()) return static_cast<void>(peers_.erase(peer));
      peer->session = &*session;
      session->receive_from_peer(*peer->stream, message);
    };
  }

  worker::Session* session_with(const CoordinatorStream& stream) {
    const auto found = std::ranges::find_if(
        sessions_, [&](const worker::Session& session) { return session.is_with(stream); });
    return found == sessions_.end() ? nullptr : &*found;
  }

  void admit(CoordinatorStream::Ptr stream) {
    CoordinatorStream& caller = *stream;
    const auto place = callers_.insert(callers_.end(), std::move(stream));
    caller.on_message = [this, place, &caller](v1::Command& command) {
      if (worker::Session* session = session_with(caller)) return session->receive(command);
      if (command.has_hello()) return greet(place, command.hello());
      callers_.erase(place);
    };
    caller.on_end = [this, place, &caller](const std::string&) {
      if (worker::Session* session = session_with(caller)) {
        log_info("the coordinator has left");
        session->end();
      } else {
        callers_.erase(place);
      }
    };
  }

  // Empty if there is no reason.
  std::string why_refused(const v1::Hello& hello) {
    if (hello.protocol_version() != kProtocolVersion) {
      return concat("it speaks protocol version ", kProtocolVersion,
                    ", and the coordinator version ", hello.protocol_version());
    }
    if (leaving_) return "it is shutting down";
    std::string refusal;
    for (worker::Session& session : sessions_) {
      if (session.coordinator() == hello.coordinator() && session.id() != hello.session()) continue;
      refusal = "it is serving another coordinator";
      // The caller tries again, by when the work for the last has been unwound.
      if (session.forsaken()) session.end();
    }
    return refusal;
  }

  void greet(Caller caller, const v1::Hello& hello) {
    v1::Report report;
    v1::Welcome& welcome = *report.mutable_welcome() = welcome_;
    welcome.set_device(resources_.device);
    if (const auto bytes = resources_.weights.disk_bytes()) welcome.set_disk_bytes(*bytes);
    welcome.set_refusal(why_refused(hello));
    CoordinatorStream& stream = **caller;
    if (!welcome.refusal().empty()) return stream.send(report);

    worker::Berth* berth = resources_.berths.take(hello.model());
    if (berth == nullptr) {
      welcome.set_refusal(
          concat("it has served ", worker::kMostBerths, " models, and can take no more"));
      return stream.send(report);
    }
    // An earlier coordinator's other models must not keep this one's out of the cache.
    for (const uint32_t vacant : resources_.berths.vacant()) resources_.weights.release(vacant);
    welcome.set_berth(berth->number);
    if (berth->on_device.bytes() > 0) welcome.set_plan_basis(berth->plan_basis);
    // A welcomed coordinator asks for the session's heartbeats at once, and another thread answers.
    // So the session must begin first.
    if (sessions_.empty()) log_info("serving the coordinator at ", stream.peer_host());
    sessions_.emplace_back(turns_, resources_, *berth, std::move(*caller), hello);
    callers_.erase(caller);
    stream.send(report);
  }

  // A link that another worker has dialled.
  struct Peer {
    PeerStream::Ptr stream;
    const worker::Session* session = nullptr;
  };

  Address address_;
  worker::Resources resources_;
  v1::Welcome welcome_;
  EventLoop loop_;
  worker::Turns turns_{loop_};
  worker::Turns::Taker taker_{turns_};
  std::list<CoordinatorStream::Ptr> callers_;  // yet to say hello, or refused
  std::list<Peer> peers_;
  std::list<worker::Session> sessions_;
  std::optional<worker::Joiner> joiner_;
  bool leaving_ = false;  // once the sessions are over
  std::promise<void> left_;
  std::jthread thread_;
};

WorkerServer::WorkerServer(const OpenBackend& open_backend, const WorkerOptions& options)
    : impl_(std::make_unique<Impl>(open_backend, options)) {}

WorkerServer::~WorkerServer() = default;

std::string WorkerServer::address() const { return impl_->address(); }

bool WorkerServer::drain(std::chrono::milliseconds timeout) { return impl_->drain(timeout); }

}  // namespace shoal
