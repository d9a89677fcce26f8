// The file in which llama-perplexity keeps a base run: a text's tokens, and the log-probability
// of every token of the vocabulary in each scored row. One thread at a time may call.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "coordinator/quality/chunks.h"
#include "engine/base/atomic_file.h"
#include "engine/base/disk_file.h"

namespace shoal::quality {

// The file keeps no log-probability that is further than this below the largest of its row.
inline constexpr float kBaseFileRange = 16;

class BaseWriter {
 public:
  // Refuses to replace a file of another kind.
  BaseWriter(const std::filesystem::path& path, const Chunks& chunks, uint32_t vocabulary);

  // In any order.
  void write(uint64_t row, std::span<const float> logprobs);
  // Until this, there is no file.
  void commit() { file_.commit(); }

 private:
  uint64_t first_row_;
  std::vector<uint16_t> words_;
  AtomicFile file_;
};

class BaseReader {
 public:
  // Takes the first `most_chunks`, or all if that is zero. Throws an Error if the file lacks any of
  // them, or is of another kind or vocabulary.
  BaseReader(const std::filesystem::path& path, uint32_t vocabulary, uint32_t most_chunks);

  const Chunks& chunks() const { return chunks_; }

  // Log-probabilities, valid until the next call. Throws an Error if the row is damaged.
  std::span<const float> read(uint64_t row);

 private:
  DiskFile file_;
  Chunks chunks_;
  uint64_t first_row_ = 0;
  std::vector<uint16_t> words_;
  std::vector<float> logprobs_;
};

}  // namespace shoal::quality
