#include "proto/transport/event_loop.h"

#include <absl/synchronization/mutex.h>
#include <grpcpp/alarm.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "shoal/v1/cluster.grpc.pb.h"

namespace shoal {
namespace {

// A completion queue whose tags are what to do next.
class Completions {
 public:
  using Continuation = std::function<void(bool succeeded)>;

  explicit Completions(grpc::ServerBuilder& builder) : queue_(builder.AddCompletionQueue()) {}
  ~Completions() {
    queue_->Shutdown();
    run_next(gpr_inf_future(GPR_CLOCK_MONOTONIC));
  }

  grpc::ServerCompletionQueue* queue() const { return queue_.get(); }
  bool idle() const { return pending_ == 0; }

  void* then(Continuation continuation) {
    void* tag = new Continuation(std::move(continuation));
    // Counting last also shows ThreadSanitizer, which cannot see into gRPC, that the tag is handed
    // over.
    ++pending_;
    return tag;
  }

  bool run_next(gpr_timespec deadline) {
    void* tag = nullptr;
    bool succeeded = false;
    if (queue_->AsyncNext(&tag, &succeeded, deadline) != grpc::CompletionQueue::GOT_EVENT) {
      return false;
    }
    const std::unique_ptr<Continuation> continuation(static_cast<Continuation*>(tag));
    --pending_;
    (*continuation)(succeeded);
    return true;
  }

  Traffic traffic;  // of the streams on this queue

 private:
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::atomic<size_t> pending_ = 0;
};

// What both ends of a stream do: keep one read and at most one write under way. It lives until it
// has been dropped and gRPC has finished with it.
template <typename Out, typename In, typename Context, typename Call>
class StreamBase : public Stream<Out, In>,
                   public std::enable_shared_from_this<StreamBase<Out, In, Context, Call>> {
 public:
  explicit StreamBase(Completions& completions) : completions_(completions) {}

  typename Stream<Out, In>::Ptr hand_over() {
    self_ = this->shared_from_this();
    return typename Stream<Out, In>::Ptr(this);
  }

  void send(const Out& message) override {
    if (broken_) return;
    if (writable_) return write(message);
    backlog_.push_back(message);
  }

  bool sending() const override { return !writable_ && !broken_; }

  // gRPC says "ipv4:10.0.0.1:5" or "ipv6:%5B::1%5D:5".
  std::string peer_host() const override {
    const std::string peer = context_.peer();
    const size_t first = peer.find(':') + 1;
    const std::string host = peer.substr(first, peer.rfind(':') - first);
    return host.starts_with("%5B") ? host.substr(3, host.size() - 6) : host;
  }

 protected:
  // Must lead to `ended`.
  virtual void finish() = 0;

  template <typename Next>
  void* then(Next next) {
    return completions_.then(
        [next, keep = this->shared_from_this()](bool succeeded) { next(succeeded); });
  }

  void opened() {
    write_next();
    read();
  }

  void ended(const std::string& cause) {
    if (self_) this->on_end(cause);
  }

  Context context_;
  std::unique_ptr<Call> call_;

 private:
  void drop() override {
    broken_ = true;
    context_.TryCancel();
    self_.reset();
  }

  void read() {
    call_->Read(&incoming_, then([this](bool succeeded) {
      if (succeeded) completions_.traffic.received += incoming_.ByteSizeLong();
      if (succeeded && self_) this->on_message(incoming_);
      if (succeeded && self_) return read();
      broken_ = true;
      finish();
    }));
  }

  // gRPC serializes the message before it returns. A failure shows in the read as well.
  void write(const Out& message) {
    writable_ = false;
    completions_.traffic.sent += message.ByteSizeLong();
    call_->Write(message, then([this](bool succeeded) {
                   broken_ = broken_ || !succeeded;
                   write_next();
                 }));
  }

  void write_next() {
    writable_ = true;
    if (broken_ || backlog_.empty()) return;
    write(backlog_.front());
    backlog_.pop_front();
  }

  Completions& completions_;
  std::shared_ptr<StreamBase> self_;  // until it is dropped
  In incoming_;
  std::deque<Out> backlog_;
  bool writable_ = false;
  bool broken_ = false;
};

template <typename Out, typename In>
class DialledStream final
    : public StreamBase<Out, In, grpc::ClientContext, grpc::ClientAsyncReaderWriter<Out, In>> {
 public:
  DialledStream(Completions& completions, const LinkSecurity& security)
      : DialledStream::StreamBase(completions), security_(security) {}

  template <typename Stub, typename Prepare>
  void open(Stub stub, Prepare prepare, grpc::CompletionQueue* queue) {
    this->call_ = (stub.*prepare)(&this->context_, queue);
    this->call_->StartCall(
        this->then([this](bool succeeded) { succeeded ? this->opened() : finish(); }));
  }

 private:
  void finish() override {
    this->call_->Finish(
        &status_, this->then([this](bool) { this->ended(explain_failure(status_, security_)); }));
  }

  const LinkSecurity& security_;
  grpc::Status status_;
};

template <typename Out, typename In>
class AcceptedStream final
    : public StreamBase<Out, In, grpc::ServerContext, grpc::ServerAsyncReaderWriter<Out, In>> {
 public:
  using AcceptedStream::StreamBase::StreamBase;

  // Calls `on_caller` once somebody has opened the stream.
  template <typename Service, typename Request>
  void await(Service& service, Request request, grpc::ServerCompletionQueue* queue,
             std::function<void(typename Stream<Out, In>::Ptr)> on_caller) {
    this->call_ = std::make_unique<grpc::ServerAsyncReaderWriter<Out, In>>(&this->context_);
    (service.*request)(&this->context_, this->call_.get(), queue, queue,
                       this->then([this, on_caller](bool succeeded) {
                         if (!succeeded) return;
                         this->opened();
                         on_caller(this->hand_over());
                       }));
  }

 private:
  void finish() override { this->ended("the stream ended"); }
};

}  // namespace

class EventLoop::Impl {
 public:
  explicit Impl(const LinkSecurity& security) : security_(security) {}

  ~Impl() {
    closing_ = true;
    // Shutting down waits for every call to be released, which takes this thread's help.
    grpc::Alarm stopped;
    const std::jthread stopper([&, tag = completions_.then([](bool) {})] {
      if (server_) server_->Shutdown(gpr_inf_past(GPR_CLOCK_MONOTONIC));
      stopped.Set(completions_.queue(), gpr_inf_past(GPR_CLOCK_MONOTONIC), tag);
    });
    while (!completions_.idle()) completions_.run_next(gpr_inf_future(GPR_CLOCK_MONOTONIC));
  }

  Address listen_as_worker(Address address, Accept<CoordinatorStream> on_coordinator,
                           Accept<PeerStream> on_peer, Services services) {
    builder_.RegisterService(&worker_service_);
    for (grpc::Service* service : services) builder_.RegisterService(service);
    server_ = start_server(builder_, address, security_);
    accept<v1::Report, v1::Command>(worker_service_, &v1::Worker::AsyncService::RequestControl,
                                    std::move(on_coordinator));
    accept<v1::PeerMessage, v1::PeerMessage>(
        worker_service_, &v1::Worker::AsyncService::RequestLink, std::move(on_peer));
    return address;
  }

  Address listen_as_coordinator(Address address, Accept<JoinerStream> on_joiner) {
    builder_.RegisterService(&coordinator_service_);
    server_ = start_server(builder_, address, security_);
    accept<v1::JoinReply, v1::JoinRequest>(
        coordinator_service_, &v1::Coordinator::AsyncService::RequestJoin, std::move(on_joiner));
    return address;
  }

  template <typename Out, typename In, typename Stub, typename Prepare>
  typename Stream<Out, In>::Ptr dial(const std::string& address, Prepare prepare) {
    const auto stream = std::make_shared<DialledStream<Out, In>>(completions_, security_);
    stream->open(Stub(open_channel(address, security_)), prepare, completions_.queue());
    return stream->hand_over();
  }

  Timer at(Clock::time_point time, std::function<void()> task) {
    auto timer = std::make_shared<std::function<void()>>(std::move(task));
    timers_.emplace(time, timer);
    return timer;
  }

  // Returns false at the deadline, or sooner if a timer comes due meanwhile.
  bool run_next(Clock::time_point deadline) {
    const Clock::time_point now = Clock::now();
    if (!timers_.empty()) {
      if (timers_.begin()->first <= now) {
        if (const auto task = timers_.extract(timers_.begin()).mapped().lock()) (*task)();
        return true;
      }
      deadline = std::min(deadline, timers_.begin()->first);
    }
    if (deadline <= now) return completions_.run_next(gpr_inf_past(GPR_CLOCK_MONOTONIC));
    if (deadline == Clock::time_point::max()) {
      return completions_.run_next(gpr_inf_future(GPR_CLOCK_MONOTONIC));
    }
    const std::chrono::nanoseconds left = deadline - now;
    return completions_.run_next(gpr_time_from_nanos(left.count(), GPR_TIMESPAN));
  }

  Traffic take_traffic() { return std::exchange(completions_.traffic, {}); }

  void post(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    posted_.push_back(std::move(task));
    if (posted_.size() > 1) return;
    alarm_.Set(completions_.queue(), gpr_inf_past(GPR_CLOCK_MONOTONIC),
               completions_.then([this](bool) { run_posted(); }));
  }

 private:
  template <typename Out, typename In, typename Service, typename Request>
  void accept(Service& service, Request request, Accept<Stream<Out, In>> on_caller) {
    std::make_shared<AcceptedStream<Out, In>>(completions_)
        ->await(service, request, completions_.queue(),
                [this, &service, request, on_caller](typename Stream<Out, In>::Ptr stream) {
                  if (closing_) return;
                  accept<Out, In>(service, request, on_caller);
                  on_caller(std::move(stream));
                });
  }

  void run_posted() {
    std::vector<std::function<void()>> tasks;
    {
      const std::scoped_lock lock(mutex_);
      tasks.swap(posted_);
    }
    // What they refer to may be gone by now.
    if (closing_) return;
    for (const auto& task : tasks) task();
  }

  const LinkSecurity security_;
  v1::Worker::AsyncService worker_service_;
  v1::Coordinator::AsyncService coordinator_service_;
  grpc::ServerBuilder builder_;
  Completions completions_{builder_};
  std::unique_ptr<grpc::Server> server_;
  std::multimap<Clock::time_point, std::weak_ptr<std::function<void()>>> timers_;
  bool closing_ = false;

  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  grpc::Alarm alarm_;  // set while `posted_` is not empty
};

EventLoop::EventLoop(const LinkSecurity& security) : impl_(std::make_unique<Impl>(security)) {
  // Debian's Abseil would otherwise check the order of every lock that gRPC takes.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

EventLoop::~EventLoop() = default;

Address EventLoop::listen_as_worker(const Address& address,
                                    Accept<CoordinatorStream> on_coordinator,
                                    Accept<PeerStream> on_peer, Services services) {
  return impl_->listen_as_worker(address, std::move(on_coordinator), std::move(on_peer), services);
}

Address EventLoop::listen_as_coordinator(const Address& address, Accept<JoinerStream> on_joiner) {
  return impl_->listen_as_coordinator(address, std::move(on_joiner));
}

WorkerStream::Ptr EventLoop::dial_worker(const std::string& address) {
  using Stub = v1::Worker::Stub;
  return impl_->dial<v1::Command, v1::Report, Stub>(address, &Stub::PrepareAsyncControl);
}

PeerStream::Ptr EventLoop::dial_peer(const std::string& address) {
  using Stub = v1::Worker::Stub;
  return impl_->dial<v1::PeerMessage, v1::PeerMessage, Stub>(address, &Stub::PrepareAsyncLink);
}

RosterStream::Ptr EventLoop::dial_coordinator(const std::string& address) {
  using Stub = v1::Coordinator::Stub;
  return impl_->dial<v1::JoinRequest, v1::JoinReply, Stub>(address, &Stub::PrepareAsyncJoin);
}

PulseStream::Ptr EventLoop::dial_pulse(const std::string& address, uint64_t session) {
  using Stub = v1::Pulse::Stub;
  PulseStream::Ptr stream =
      impl_->dial<v1::WatchRequest, v1::Beat, Stub>(address, &Stub::PrepareAsyncWatch);
  v1::WatchRequest request;
  request.set_session(session);
  stream->send(request);
  return stream;
}

EventLoop::Timer EventLoop::at(Clock::time_point time, std::function<void()> task) {
  return impl_->at(time, std::move(task));
}

void EventLoop::wait(Clock::time_point deadline) { impl_->run_next(deadline); }

bool EventLoop::spin(Clock::time_point end) {
  // Longer than the system lets another thread have a core that this one wants.
  constexpr std::chrono::milliseconds kLeastStall{20};
  for (Clock::time_point now = Clock::now(); now < end;) {
    if (impl_->run_next(Clock::time_point::min())) return true;
    std::this_thread::yield();
    const Clock::time_point before = std::exchange(now, Clock::now());
    if (now - before >= kLeastStall) stalled_ += now - before;
  }
  return false;
}

void EventLoop::poll() {
  while (impl_->run_next(Clock::time_point::min())) {
  }
}

Traffic EventLoop::take_traffic() { return impl_->take_traffic(); }

Clock::duration EventLoop::take_stalls() { return std::exchange(stalled_, {}); }

void EventLoop::post(std::function<void()> task) { impl_->post(std::move(task)); }

}  // namespace shoal
