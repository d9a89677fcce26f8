#include "worker/pulse.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>

#include "shoal/v1/cluster.grpc.pb.h"

namespace shoal::worker {

class Pulse::Service final : public v1::Pulse::Service {
 public:
  grpc::Status Watch(grpc::ServerContext* /*context*/,
                     grpc::ServerReaderWriter<v1::Beat, v1::WatchRequest>* stream) override {
    v1::WatchRequest request;
    if (!stream->Read(&request)) return grpc::Status::CANCELLED;
    v1::Beat beat;
    for (bool first = true; const auto progress = next_beat(request.session(), first);
         first = false) {
      beat.set_progress(*progress);
      if (!stream->Write(beat)) break;
    }
    return grpc::Status::OK;
  }

  void begin(uint64_t session, std::chrono::nanoseconds interval) {
    const std::scoped_lock lock(mutex_);
    hearts_[session] = {.interval = interval};
  }

  void end(uint64_t session) {
    const std::scoped_lock lock(mutex_);
    hearts_.erase(session);
    ended_.notify_all();
  }

  void note_progress(uint64_t session) {
    const std::scoped_lock lock(mutex_);
    ++hearts_.at(session).progress;
  }

 private:
  struct Heart {
    std::chrono::nanoseconds interval{};
    uint64_t progress = 0;
  };

  // Sleeps until it is due, and returns the progress. Nothing if the session is over.
  std::optional<uint64_t> next_beat(uint64_t session, bool first) {
    std::unique_lock lock(mutex_);
    const auto is_over = [&] { return !hearts_.contains(session); };
    if (!first && !is_over()) ended_.wait_for(lock, hearts_.at(session).interval, is_over);
    return is_over() ? std::nullopt : std::optional(hearts_.at(session).progress);
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  std::map<uint64_t, Heart> hearts_;  // by session
};

Pulse::Pulse() : service_(std::make_unique<Service>()) {}

Pulse::~Pulse() = default;

grpc::Service& Pulse::service() { return *service_; }

void Pulse::begin(uint64_t session, std::chrono::nanoseconds interval) {
  service_->begin(session, interval);
}

void Pulse::end(uint64_t session) { service_->end(session); }

void Pulse::note_progress(uint64_t session) { service_->note_progress(session); }

}  // namespace shoal::worker
