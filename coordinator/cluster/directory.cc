#include "coordinator/cluster/directory.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "coordinator/cluster/roster.h"
#include "engine/base/random_id.h"
#include "proto/transport/log.h"

namespace shoal::cluster {

Directory::Directory(EventLoop& loop, const ClusterOptions& options)
    : loop_(loop), options_(options), coordinator_id_(random_id()) {
  if (options.workers.empty() && options.listen.empty()) fail("the cluster has no workers");
  std::vector<Source*> names;
  for (const std::string& text : options.workers) {
    Source& source =
        sources_.emplace_back(Source{.rank = ++last_rank_, .address = parse_address(text)});
    if (source.address.is_numeric()) {
      source.dialled = {source.address.text()};
    } else {
      names.push_back(&source);
    }
  }
  if (!options.listen.empty()) {
    const auto on_joiner = [this](JoinerStream::Ptr stream) { admit(std::move(stream)); };
    listen_address_ = loop.listen_as_coordinator(parse_address(options.listen), on_joiner).text();
    log_info("workers may join at ", listen_address_);
  }
  if (!names.empty()) {
    resolver_ =
        std::jthread([this, names](const std::stop_token& stop) { resolve_names(names, stop); });
  }
}

void Directory::admit(JoinerStream::Ptr stream) {
  const auto source =
      sources_.insert(sources_.end(), Source{.rank = ++last_rank_, .joiner = std::move(stream)});
  source->joiner->on_end = [this, source](const std::string&) { sources_.erase(source); };
  // One that is in a long step does not repeat its request.
  source->watchdog = std::make_unique<Watchdog>(loop_, kJoinTimeout, [this, source] {
    if (source->watchdog->silent() && !has_session(source->address.text())) sources_.erase(source);
  });
  source->joiner->on_message = [this, source](const v1::JoinRequest& request) {
    source->watchdog->hear();
    source->joiner->send({});
    if (!source->dialled.empty()) return;
    try {
      source->address = parse_address(request.address());
    } catch (const Error& error) {
      log_warning("a worker at ", source->joiner->peer_host(), " cannot join: ", error.what());
      sources_.erase(source);
      return;
    }
    if (source->address.is_wildcard()) source->address.host = source->joiner->peer_host();
    source->dialled = {source->address.text()};
    announce_change();
  };
}

// On a thread of its own, since a lookup can take seconds. It reads only the sources' addresses.
void Directory::resolve_names(const std::vector<Source*>& names, const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  do {
    for (Source* source : names) {
      std::vector<std::string> addresses;
      for (const std::string& host : options_.resolve(source->address.host)) {
        addresses.push_back(Address{host, source->address.port}.text());
      }
      std::ranges::sort(addresses);
      loop_.post([this, source, addresses] {
        source->dialled = addresses;
        announce_change();
      });
    }
    stopped.wait_for(lock, stop, options_.resolve_interval, [] { return false; });
  } while (!stop.stop_requested());
}

void Directory::announce_change() {
  for (Roster* roster : rosters_) roster->seat_workers();
}

bool Directory::has_session(const std::string& address) const {
  return std::ranges::any_of(rosters_,
                             [&](const Roster* roster) { return roster->has_session(address); });
}

std::vector<Directory::Entry> Directory::entries() const {
  std::vector<Entry> all;
  for (const Source& source : sources_) {
    for (const std::string& address : source.dialled) {
      all.push_back({address, source.rank, source.joiner != nullptr});
    }
  }
  return all;
}

bool Directory::has(const std::string& address) const {
  return std::ranges::any_of(sources_, [&](const Source& source) {
    return std::ranges::count(source.dialled, address) > 0;
  });
}

std::string Directory::unresolved() const {
  for (const Source& source : sources_) {
    if (source.dialled.empty() && !source.joiner) {
      return concat("workers at ", source.address.text(), " (the name has no address yet)");
    }
  }
  return "";
}

bool Directory::restart(const std::string& address, uint64_t process) {
  if (const auto last = restarted_.find(address);
      last != restarted_.end() && last->second == process) {
    return true;
  }
  if (!options_.restart || !options_.restart(address)) return false;
  restarted_[address] = process;
  return true;
}

bool Directory::may_grow() const {
  return !listen_address_.empty() || std::ranges::any_of(sources_, [](const Source& source) {
    return !source.address.is_numeric() && !source.address.is_loopback();
  });
}

}  // namespace shoal::cluster
