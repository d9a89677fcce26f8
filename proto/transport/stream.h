#pragma once

#include <functional>
#include <memory>
#include <string>

#include "shoal/v1/cluster.pb.h"

namespace shoal {

// One end of a two-way gRPC stream. Only its EventLoop's thread may call, and the handlers run
// there, inside `wait` or `poll`. A handler may drop any stream, its own included, but must not
// throw, wait or poll. Dropping a stream cancels it, and no handler of it runs afterwards.
template <typename Out, typename In>
class Stream {
  struct Drop {
    void operator()(Stream* stream) const { stream->drop(); }
  };

 public:
  using Ptr = std::unique_ptr<Stream, Drop>;

  // Never blocks: unless earlier messages are still leaving, this one is written to the socket
  // here and now. If the stream is broken, it is lost.
  virtual void send(const Out& message) = 0;

  // Whether part of a message still waits for the loop to be driven.
  virtual bool sending() const = 0;

  // The IP address of the other end.
  virtual std::string peer_host() const = 0;

  // May take the message's contents.
  std::function<void(In&)> on_message = [](In&) {};
  // Runs once, and last, if the stream could not be opened or has ended.
  std::function<void(const std::string& cause)> on_end = [](const std::string&) {};

 protected:
  virtual ~Stream() = default;
  virtual void drop() = 0;
};

// Each is named for what is at its other end.
using WorkerStream = Stream<v1::Command, v1::Report>;
using CoordinatorStream = Stream<v1::Report, v1::Command>;
using PeerStream = Stream<v1::PeerMessage, v1::PeerMessage>;
using PulseStream = Stream<v1::WatchRequest, v1::Beat>;
using JoinerStream = Stream<v1::JoinReply, v1::JoinRequest>;
using RosterStream = Stream<v1::JoinRequest, v1::JoinReply>;

}  // namespace shoal
