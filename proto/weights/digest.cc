#include "proto/weights/digest.h"

#include <spdlog/spdlog.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <vector>

#include "engine/base/draft_file.h"
#include "engine/base/error.h"

namespace shoal::weights {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kReadSize = 256 << 10;
constexpr uint64_t kSizeWorthANotice = uint64_t{4} << 30;

Digest to_digest(XXH128_hash_t hash) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, hash);
  return std::bit_cast<Digest>(canonical);
}

// File times advance in ticks, so a write in the tick of the last one would go unseen.
bool next_write_will_show(const DiskFile& file) {
  const timespec changed = file.status().st_ctim;
  const auto tick = changed.tv_nsec == 0 ? 2000ms : 20ms;
  const auto changed_at =
      std::chrono::seconds(changed.tv_sec) + std::chrono::nanoseconds(changed.tv_nsec);
  return std::chrono::system_clock::now().time_since_epoch() > changed_at + tick;
}

Digest read_through(const DiskFile& file, const StopCheck& check_stop) {
  const uint64_t size = file.size();
  if (size >= kSizeWorthANotice) {
    spdlog::info("reading {} once, for its fingerprint", file.path().string());
  }
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  std::vector<char> buffer;
  for (uint64_t offset = 0; offset < size; offset += kReadSize) {
    check_stop();
    buffer.resize(std::min(kReadSize, size - offset));
    file.read(offset, buffer);
    XXH3_128bits_update(&state, buffer.data(), buffer.size());
  }
  return to_digest(XXH3_128bits_digest(&state));
}

}  // namespace

Digest Digest::of(std::string_view data) {
  return to_digest(XXH3_128bits(data.data(), data.size()));
}

std::string Digest::hex() const {
  std::string text;
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return text;
}

Digest identity_of(const DiskFile& file) {
  const struct stat status = file.status();
  return Digest::of(concat(status.st_dev, ' ', status.st_ino, ' ', status.st_size, ' ',
                           status.st_mtim.tv_sec, '.', status.st_mtim.tv_nsec, ' ',
                           status.st_ctim.tv_sec, '.', status.st_ctim.tv_nsec));
}

Digest content_digest(const DiskFile& file, const std::filesystem::path& cache_dir,
                      const StopCheck& check_stop) {
  const Digest identity = identity_of(file);
  const std::filesystem::path note = cache_dir / "digests-v1" / identity.hex();
  Digest digest;
  if (const auto known = read_whole_file(note); known && known->size() == digest.bytes.size()) {
    std::ranges::copy(*known, digest.bytes.begin());
    return digest;
  }
  const bool worth_remembering = next_write_will_show(file);
  digest = read_through(file, check_stop);
  if (identity_of(file) != identity) fail(file.path().string(), " changed while it was being read");
  try {
    if (worth_remembering) replace_file(note, digest.view());
  } catch (const Error& error) {
    spdlog::warn("the next start will read {} again: {}", file.path().string(), error.what());
  }
  return digest;
}

std::filesystem::path cache_dir_or_default(const std::filesystem::path& chosen) {
  return chosen.empty() ? user_cache_dir() / "shoal" : chosen;
}

}  // namespace shoal::weights
