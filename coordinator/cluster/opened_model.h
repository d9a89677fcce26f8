#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <thread>
#include <vector>

#include "engine/gguf/file.h"
#include "proto/wire/weights/digest.h"

namespace shoal::cluster {

// The bytes that a model's files had when they were opened, for as long as the files still have
// them, whatever becomes of their times, names and permissions.
//
// Each part's digest is taken at the start, before anything is delivered. If its identity changes
// later, it is read through and compared with that, where possible by a thread of idle priority
// before a delivery has to wait for it.
//
// Any thread may call. Methods throw ModelChanged, or DeliveryInterrupted once `stop` is requested.
class OpenedModel {
 public:
  struct Part {
    DiskFile file;
    uint64_t size;
    uint64_t header_size;
    timespec first_modified;
  };

  // Digests are remembered under `cache_dir`.
  OpenedModel(const gguf::File& file, std::filesystem::path cache_dir);

  std::span<const Part> parts() const { return parts_; }
  // Of the first part; its new one, if it has been renamed.
  std::filesystem::path path() const;

  // The identity that the part has now, having made sure of its bytes.
  weights::Digest confirm(uint32_t part, const std::stop_token& stop);
  // Once it is known, this no longer depends on the file.
  weights::Digest digest(uint32_t part, const std::stop_token& stop);
  void read(uint32_t part, uint64_t offset, std::span<char> bytes, const std::stop_token& stop);

 private:
  struct Knowledge {
    std::optional<weights::Digest> digest;
    // The latest identities under which the part had the right bytes, and had others.
    weights::Digest confirmed, refuted;
  };

  Knowledge knowledge(uint32_t part) const;
  bool judge_unread(uint32_t part, const weights::Digest& identity);
  void read_through(uint32_t part, const weights::StopCheck& check_stop);
  void read_through_at_once(uint32_t part, const std::stop_token& stop);
  void watch_over(const std::stop_token& stop);

  const std::filesystem::path cache_dir_;
  std::vector<Part> parts_;

  mutable std::mutex mutex_;  // never held while a file is read
  std::vector<Knowledge> knowledge_;

  // One caller reads a part through while the others wait, and the idle thread gives way to it.
  std::timed_mutex turn_to_read_;
  std::atomic<bool> caller_is_reading_ = false;
  std::jthread watcher_;
};

}  // namespace shoal::cluster
