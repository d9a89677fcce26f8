#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "coordinator/cluster/options.h"
#include "proto/transport/address.h"
#include "proto/transport/watchdog.h"

namespace shoal::cluster {

class Roster;

// Who the workers are: those listed, those that a listed name resolves to, and those that joined.
// Only the loop's thread may call.
class Directory {
 public:
  struct Entry {
    std::string address;
    uint64_t rank = 0;  // of the source that names it: in the order of listing, and then of joining
    bool joined = false;
  };

  // The arguments must outlive it. Throws an Error for a bad address, or if it cannot listen for
  // joins.
  Directory(EventLoop& loop, const ClusterOptions& options);

  // The same in all of this coordinator's sessions.
  uint64_t coordinator_id() const { return coordinator_id_; }

  // A roster is told of every change from the first call until the second.
  void subscribe(Roster& roster) { rosters_.push_back(&roster); }
  void unsubscribe(Roster& roster) { std::erase(rosters_, &roster); }

  // By rank. An address may come twice.
  std::vector<Entry> entries() const;
  bool has(const std::string& address) const;
  // Names a listed name that stands for no worker yet; empty if there is none.
  std::string unresolved() const;
  // Whether workers may yet appear that are unknown now.
  bool may_grow() const;
  const std::string& listen_address() const { return listen_address_; }

  // Whether that process will be restarted. Every model's roster may ask, and it happens once.
  bool restart(const std::string& address, uint64_t process);

 private:
  // An item of --workers, or a worker that has joined.
  struct Source {
    uint64_t rank = 0;
    Address address;
    std::vector<std::string> dialled;  // what it stands for
    JoinerStream::Ptr joiner;
    std::unique_ptr<Watchdog> watchdog;  // of the joiner
  };

  void admit(JoinerStream::Ptr stream);
  void resolve_names(const std::vector<Source*>& names, const std::stop_token& stop);
  void announce_change();
  bool has_session(const std::string& address) const;

  EventLoop& loop_;
  const ClusterOptions& options_;
  const uint64_t coordinator_id_;
  std::string listen_address_;
  std::list<Source> sources_;
  uint64_t last_rank_ = 0;
  std::vector<Roster*> rosters_;
  std::map<std::string, uint64_t> restarted_;  // the last process at each address that was
  std::jthread resolver_;
};

}  // namespace shoal::cluster
