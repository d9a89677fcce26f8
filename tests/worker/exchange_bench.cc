// What one exchange costs beside its arithmetic, between two processes, each on a core of its own:
// an expert call and its answer, or the terms that two partners send each other at once.
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <optional>

#include "engine/base/error.h"
#include "proto/wire/wire.h"
#include "worker/partner_links.h"
#include "worker/weights/weight_store.h"

namespace shoal::worker {
namespace {

using namespace std::chrono_literals;

constexpr int kWidth = 2048;

void pin_to(int core) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) fail_with_errno("cannot use core ", core);
}

class Side {
 public:
  Side(uint32_t rank, int other_side) : rank_(rank), other_side_(other_side) {
    const auto adopt = [this](PeerStream::Ptr stream) {
      PeerStream& peer = *peers_.emplace_back(std::move(stream));
      peer.on_message = [this, &peer](v1::PeerMessage& message) { receive(peer, message); };
    };
    Address address =
        loop_.listen_as_worker({"127.0.0.1", 0}, [](auto) {}, adopt, {&weights_.service()});
    address.port = trade(address.port);
    v1::Load load;
    for (const uint32_t token : {0, 1}) {
      v1::Load::Partner& partner = *load.add_partners();
      partner.set_address(address.text());
      *partner.mutable_portion() = to_wire(Portion{.tokens = {token, token + 1}});
    }
    const LinkContext context{
        .waiter = waiter_, .heartbeat_timeout = 1h, .on_broken = [](auto&, auto&) {}};
    partners_.emplace(context, ModelLayout{.config = {.vocabulary = 2}},
                      Portion{.tokens = {rank, rank + 1}}, load);
    host_.emplace(context, address.text());
    for (int i = 0; i < kWidth; ++i) call_.mutable_expert_call()->add_inputs(1);
  }

  void run() {
    time("partners, one token", 1000, 2ms, [&] { exchange(1); });
    time("partners, 512 tokens", 100, 20ms, [&] { exchange(512); });
    time("an expert call", 1000, 2ms, [&] { call(); });
    trade(0);
  }

 private:
  template <typename T>
  T trade(T value) const {
    if (write(other_side_, &value, sizeof value) < 0 ||
        read(other_side_, &value, sizeof value) <= 0) {
      fail("the other side is gone");
    }
    return value;
  }

  void receive(PeerStream& peer, v1::PeerMessage& message) {
    if (message.has_sums()) return partners_->deliver(*message.mutable_sums());
    *answer_.mutable_sums()->mutable_rows() = message.expert_call().inputs();
    peer.send(answer_);
    ++answered_;
  }

  void exchange(size_t tokens) {
    partners_->send(tokens * kWidth,
                    [](std::span<float> terms) { std::ranges::fill(terms, 1.0F); });
    partners_->receive();
  }

  void call() {
    if (rank_ == 0) {
      host_->send(call_);
      host_->receive(0, 0);
    } else {
      while (answered_ == 0) waiter_.wait(Clock::time_point::max());
      --answered_;
    }
  }

  // Both sides begin each turn at once, having read memory as a layer would, which empties caches.
  void time(const char* what, int turns, Clock::duration interval, const auto& turn) {
    const Clock::time_point ready = Clock::now() + 100ms;
    const Clock::time_point first = std::max(ready, trade(ready));
    std::vector<double> times;
    for (int i = 0; i < turns; ++i) {
      const Clock::time_point start = first + i * interval;
      waiter_.poll();
      while (Clock::now() < start) {
        for (int line = 0; line < 256; ++line) ++memory_[(cursor_ += 64) % memory_.size()];
      }
      const Clock::time_point begun = Clock::now();
      turn();
      times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - begun).count());
    }
    for (const Clock::time_point end = Clock::now() + 100ms; Clock::now() < end;) loop_.wait(end);
    if (rank_ != 0) return;
    std::ranges::sort(times);
    std::cout << what << ": median " << times[turns / 2] << " us, 90th percentile "
              << times[turns * 9 / 10] << " us\n";
  }

  uint32_t rank_;
  int other_side_;
  std::vector<char> memory_ = std::vector<char>(size_t{256} << 20);
  size_t cursor_ = 0;
  WeightStore weights_{{}};
  EventLoop loop_{{}};
  Waiter waiter_{loop_};
  std::vector<PeerStream::Ptr> peers_;
  std::optional<PartnerLinks> partners_;
  std::optional<PeerLink> host_;
  v1::PeerMessage call_, answer_;
  int answered_ = 0;
};

}  // namespace
}  // namespace shoal::worker

int main() try {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) shoal::fail_with_errno("no sockets");
  const pid_t child = fork();
  if (child < 0) shoal::fail_with_errno("cannot fork");
  const int rank = child == 0 ? 1 : 0;
  close(ends.at(1 - rank));
  shoal::worker::pin_to(rank);
  shoal::worker::Side(rank, ends.at(rank)).run();
  wait(nullptr);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
