// What one exchange costs beside its arithmetic, between two processes, each on a core of its own:
// an expert call and its answer, or the terms that two partners send each other at once and add up.
// Beside the latter it times the same over a bare TCP socket, which is the least that it could
// cost.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <optional>

#include "engine/backend/devices.h"
#include "engine/base/error.h"
#include "engine/base/file_descriptor.h"
#include "engine/runtime/all_reduce.h"
#include "proto/wire/wire.h"
#include "worker/partner_links.h"
#include "worker/weights/weight_store.h"

namespace shoal::worker {
namespace {

using namespace std::chrono_literals;

constexpr int kWidth = 2048;
constexpr uint32_t kMostTokens = 512;

void pin_to(int core) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) fail_with_errno("cannot use core ", core);
}

// One TCP connection on loopback, which is polled and has no framing.
class BareSocket {
 public:
  static std::array<FileDescriptor, 2> connected_pair() {
    const FileDescriptor listener(socket(AF_INET, SOCK_STREAM, 0));
    FileDescriptor caller(socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* name = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (bind(listener.get(), name, size) != 0 || listen(listener.get(), 1) != 0 ||
        getsockname(listener.get(), name, &size) != 0 || connect(caller.get(), name, size) != 0) {
      fail_with_errno("cannot connect on loopback");
    }
    return {std::move(caller), FileDescriptor(accept(listener.get(), nullptr, nullptr))};
  }

  explicit BareSocket(FileDescriptor end) : end_(std::move(end)) {
    const int on = 1;
    setsockopt(end_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }

  void all_reduce(std::span<float> terms) {
    for (size_t first = 0; first < terms.size(); first += theirs_.size()) {
      const std::span<float> piece =
          terms.subspan(first, std::min(theirs_.size(), terms.size() - first));
      trade(std::as_bytes(piece), std::as_writable_bytes(std::span(theirs_).first(piece.size())));
      std::ranges::transform(piece, theirs_, piece.begin(), std::plus());
    }
  }

 private:
  static size_t moved(ssize_t bytes) {
    if (bytes == 0 || (bytes < 0 && errno != EAGAIN)) fail("the other side is gone");
    return std::max<ssize_t>(bytes, 0);
  }

  void trade(std::span<const std::byte> out, std::span<std::byte> in) const {
    while (!out.empty() || !in.empty()) {
      if (!out.empty())
        out = out.subspan(moved(send(end_.get(), out.data(), out.size(), MSG_DONTWAIT)));
      if (!in.empty()) in = in.subspan(moved(recv(end_.get(), in.data(), in.size(), MSG_DONTWAIT)));
    }
  }

  FileDescriptor end_;
  std::vector<float> theirs_ = std::vector<float>(64 << 10);
};

class Side {
 public:
  Side(uint32_t rank, int other_side, FileDescriptor bare)
      : rank_(rank), other_side_(other_side), bare_(std::move(bare)) {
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
    compare(1, 300, 1ms);
    compare(16, 200, 1500us);
    compare(kMostTokens, 30, 15ms);
    time(300, 1ms, {{"an expert call", [&] { call(); }}});
    trade(0);
  }

 private:
  struct Contender {
    std::string name;
    std::function<void()> turn;
    std::vector<double> microseconds;
  };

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

  void compare(uint32_t tokens, int turns, Clock::duration interval) {
    const Rows terms{terms_.get(), tokens, kWidth};
    const auto over_grpc = [&] {
      std::vector<float> room;
      AllReduce(*backend_, *partners_, terms, AllReduce::Sending::kInPieces).finish(room);
    };
    const auto bare = [&] { bare_.all_reduce({terms.row(0), terms.row(tokens)}); };
    const std::string name = concat(tokens, " x ", kWidth, " terms");
    time(turns, interval, {{name + ", gRPC", over_grpc}, {name + ", bare socket", bare}});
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
  void time(int turns, Clock::duration interval, std::vector<Contender> contenders) {
    const Clock::time_point ready = Clock::now() + 100ms;
    Clock::time_point start = std::max(ready, trade(ready));
    for (int turn = 0; turn < turns; ++turn) {
      for (Contender& contender : contenders) {
        waiter_.poll();
        while (Clock::now() < start) {
          for (int line = 0; line < 256; ++line) ++memory_[(cursor_ += 64) % memory_.size()];
        }
        const Clock::time_point begun = Clock::now();
        contender.turn();
        contender.microseconds.push_back((Clock::now() - begun) / 1.0us);
        start += interval;
      }
    }
    for (const Clock::time_point end = Clock::now() + 100ms; Clock::now() < end;) loop_.wait(end);
    if (rank_ != 0) return;
    for (auto& [name, turn, times] : contenders) {
      std::ranges::sort(times);
      std::cout << name << ": median " << times[turns / 2] << " us, 90th percentile "
                << times[turns * 9 / 10] << " us\n";
    }
  }

  uint32_t rank_;
  int other_side_;
  BareSocket bare_;
  std::unique_ptr<Backend> backend_ = make_cpu_backend({.threads = 1});
  std::unique_ptr<Buffer> terms_ = backend_->allocate(sizeof(float) * kMostTokens * kWidth);
  std::vector<char> memory_ = std::vector<char>(size_t{256} << 20);
  size_t cursor_ = 0;
  WeightStore weights_{{}};
  EventLoop loop_{{}};
  Turns turns_{loop_};
  Waiter waiter_{turns_};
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
  auto bare = shoal::worker::BareSocket::connected_pair();
  const pid_t child = fork();
  if (child < 0) shoal::fail_with_errno("cannot fork");
  const int rank = child == 0 ? 1 : 0;
  close(ends.at(1 - rank));
  bare.at(1 - rank) = {};
  shoal::worker::pin_to(rank);
  shoal::worker::Side(rank, ends.at(rank), std::move(bare.at(rank))).run();
  wait(nullptr);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
