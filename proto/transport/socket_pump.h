#pragma once

#include <memory>

namespace shoal {

// gRPC moves bytes only while some thread waits inside it, so a long message stands still while its
// loop's thread waits for a device. For as long as a pump lives, a thread of its own keeps all the
// process's sockets moving. It runs no handlers. It also reads in the loop's stead, which delays
// every message by a hand-over, so it is no company for short exchanges.
class SocketPump {
 public:
  SocketPump();
  ~SocketPump();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal
