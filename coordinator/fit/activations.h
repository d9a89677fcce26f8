// The rows of many passages between two layers, in a file. It is all that an interrupted
// calibration needs to go on from there, and it keeps memory from growing with the text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "engine/base/atomic_file.h"

namespace shoal::fit {

// Where each passage lies. Its digest follows it.
class ActivationLayout {
 public:
  void add(uint64_t floats);

  size_t passages() const { return starts_.size() - 1; }
  uint64_t start_of(size_t passage) const { return starts_.at(passage); }
  // Without the digest.
  uint64_t bytes_of(size_t passage) const;
  uint64_t bytes() const { return starts_.back(); }

 private:
  std::vector<uint64_t> starts_ = {0};
};

// One thread at a time may call either of these.
class ActivationWriter {
 public:
  ActivationWriter(const std::filesystem::path& path, ActivationLayout layout);

  void write(size_t passage, std::span<const float> rows);
  // Until this, there is no file.
  void commit() { file_.commit(); }

 private:
  ActivationLayout layout_;
  AtomicFile file_;
};

class ActivationReader {
 public:
  ActivationReader(const std::filesystem::path& path, ActivationLayout layout);

  // These throw an Error if the file is damaged.
  std::vector<float> read(size_t passage) const;
  void check_all() const;

 private:
  ActivationLayout layout_;
  DiskFile file_;
};

}  // namespace shoal::fit
