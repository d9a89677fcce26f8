#include "coordinator/cluster/opened_model.h"

#include <sched.h>

#include <chrono>
#include <condition_variable>
#include <exception>
#include <string>
#include <utility>

#include "coordinator/cluster/weight_sender.h"
#include "proto/transport/log.h"
#include "proto/wire/weights/cache_dir.h"
#include "proto/wire/weights/part_files.h"

namespace shoal::cluster {
namespace {

using namespace std::chrono_literals;
using weights::Digest;

constexpr auto kWatchInterval = 5s;
// How often to read again what changes while it is read.
constexpr int kMostTries = 3;

[[noreturn]] void fail_changed(const DiskFile& file) {
  throw ModelChanged(concat(file.path().string(), " has changed since it was opened; put the old ",
                            "bytes back in that file, or start the server again"));
}

// A file that cannot be read is no worker's fault either.
template <typename Work>
auto blaming_the_model(Work work) {
  try {
    return work();
  } catch (const DeliveryInterrupted&) {
    throw;
  } catch (const Error& error) {
    throw ModelChanged(error.what());
  }
}

class RaisedFlag {
 public:
  explicit RaisedFlag(std::atomic<bool>& flag) : flag_(flag) { flag_ = true; }
  ~RaisedFlag() { flag_ = false; }
  RaisedFlag(const RaisedFlag&) = delete;
  RaisedFlag& operator=(const RaisedFlag&) = delete;

 private:
  std::atomic<bool>& flag_;
};

// False if it was stopped.
bool sleep_for(std::chrono::duration<double> time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace

OpenedModel::OpenedModel(const gguf::File& file, std::filesystem::path cache_dir)
    : cache_dir_(std::move(cache_dir)) {
  weights::close_cache_to_others(cache_dir_);
  for (DiskFile& opened : weights::open_parts_of(file)) {
    const Digest identity = weights::identity_of(opened);
    const struct stat status = opened.status();
    knowledge_.push_back({weights::remembered_digest(identity, cache_dir_), identity});
    parts_.push_back({std::move(opened), static_cast<uint64_t>(status.st_size),
                      file.parts()[parts_.size()].data_offset, status.st_mtim});
  }
  watcher_ = std::jthread([this](const std::stop_token& stop) { watch_over(stop); });
}

std::filesystem::path OpenedModel::path() const {
  const DiskFile& file = parts_.front().file;
  std::error_code error;
  if (std::filesystem::exists(file.path(), error)) return file.path();
  const std::filesystem::path renamed =
      std::filesystem::canonical(concat("/proc/self/fd/", file.descriptor()), error);
  return error ? file.path() : renamed;
}

Digest OpenedModel::confirm(uint32_t part, const std::stop_token& stop) {
  return blaming_the_model([&] {
    if (!judge_unread(part, weights::identity_of(parts_[part].file))) {
      read_through_at_once(part, stop);
    }
    return knowledge(part).confirmed;
  });
}

Digest OpenedModel::digest(uint32_t part, const std::stop_token& stop) {
  if (!knowledge(part).digest) blaming_the_model([&] { read_through_at_once(part, stop); });
  return knowledge(part).digest.value();
}

// New bytes under the old digest would poison the workers' caches for good. A write changes the
// identity before it changes a byte, so what was read between two equal identities is sound.
void OpenedModel::read(uint32_t part, uint64_t offset, std::span<char> bytes,
                       const std::stop_token& stop) {
  const DiskFile& file = parts_[part].file;
  for (int attempt = 0; attempt < kMostTries; ++attempt) {
    const Digest before = confirm(part, stop);
    const bool is_sound = blaming_the_model([&] {
      file.read(offset, bytes);
      return weights::identity_of(file) == before;
    });
    if (is_sound) return;
  }
  fail_changed(file);
}

OpenedModel::Knowledge OpenedModel::knowledge(uint32_t part) const {
  const std::scoped_lock lock(mutex_);
  return knowledge_[part];
}

// True if the part has the right bytes under `identity`, and false if only reading them can tell.
// Throws if it has not.
bool OpenedModel::judge_unread(uint32_t part, const Digest& identity) {
  const Part& opened = parts_[part];
  const struct stat now = opened.file.status();
  const std::scoped_lock lock(mutex_);
  Knowledge& known = knowledge_[part];
  if (known.digest) {
    if (identity == known.refuted || std::cmp_not_equal(now.st_size, opened.size)) {
      fail_changed(opened.file);
    }
    return identity == known.confirmed;
  }
  // With no digest to compare, a touch cannot be told from a write.
  if (now.st_mtim.tv_sec != opened.first_modified.tv_sec ||
      now.st_mtim.tv_nsec != opened.first_modified.tv_nsec) {
    throw ModelChanged(concat(opened.file.path().string(), " changed while it was first being ",
                              "read; start the server again"));
  }
  return false;
}

// On return the part has a digest, and has been confirmed.
void OpenedModel::read_through(uint32_t part, const weights::StopCheck& check_stop) {
  const DiskFile& file = parts_[part].file;
  for (int attempt = 0; attempt < kMostTries; ++attempt) {
    check_stop();
    const Digest identity = weights::identity_of(file);
    if (judge_unread(part, identity)) return;
    Digest digest;
    try {
      digest = weights::content_digest(file, cache_dir_, [&] {
        check_stop();
        if (weights::identity_of(file) != identity) fail("the rest is not worth reading");
      });
    } catch (const Error&) {
      if (weights::identity_of(file) == identity) throw;
    }
    if (weights::identity_of(file) != identity) continue;

    const std::scoped_lock lock(mutex_);
    Knowledge& known = knowledge_[part];
    if (!known.digest) known.digest = digest;
    if (digest == known.digest) {
      known.confirmed = identity;
      return;
    }
    known.refuted = identity;
    break;
  }
  fail_changed(file);
}

void OpenedModel::read_through_at_once(uint32_t part, const std::stop_token& stop) {
  const auto check_stop = [&] {
    if (stop.stop_requested()) throw DeliveryInterrupted("the transfer of weights was stopped");
  };
  std::unique_lock turn(turn_to_read_, std::defer_lock);
  while (!turn.try_lock_for(100ms)) check_stop();
  const RaisedFlag reading(caller_is_reading_);
  read_through(part, check_stop);
}

void OpenedModel::watch_over(const std::stop_token& stop) {
  try {
    for (uint32_t part = 0; part < parts_.size(); ++part) digest(part, stop);
  } catch (const Error&) {
    return;  // the first delivery will meet the same error, and report it
  }
  // This also puts the thread's reads behind all others.
  const sched_param no_priority{};
  sched_setscheduler(0, SCHED_IDLE, &no_priority);
  const auto give_way = [&] {
    if (stop.stop_requested() || caller_is_reading_) throw DeliveryInterrupted("giving way");
  };
  for (bool changed = false; sleep_for(kWatchInterval, stop);) {
    try {
      for (uint32_t part = 0; part < parts_.size(); ++part) read_through(part, give_way);
      if (std::exchange(changed, false)) log_info(path().string(), " has its old bytes again");
    } catch (const DeliveryInterrupted&) {
      continue;
    } catch (const std::exception& error) {
      if (!std::exchange(changed, true)) log_warning("no weights can be sent: ", error.what());
    }
  }
}

}  // namespace shoal::cluster
