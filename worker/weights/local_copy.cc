#include "worker/weights/local_copy.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "engine/base/error.h"
#include "proto/wire/weights/part_files.h"

namespace shoal::worker {
namespace {

namespace fs = std::filesystem;

// Looks before it opens: to open a device can be enough to work it.
bool has_offered_sizes(const fs::path& path, const Offer& offer) {
  return std::ranges::equal(gguf::part_paths(path), offer.sizes,
                            [](const fs::path& part, uint64_t size) {
                              std::error_code error;
                              return fs::file_size(part, error) == size && !error;
                            });
}

}  // namespace

std::vector<fs::path> list_models(const fs::path& folder, const fs::path& likely_name) {
  std::vector<fs::path> models;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                         error);
  for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    const fs::path& path = entry->path();
    if ((path.extension() == ".gguf" || path.filename() == likely_name) &&
        gguf::part_paths(path).front() == path) {
      models.push_back(path);
    }
  }
  if (error) spdlog::warn("cannot search {}: {}", folder.string(), error.message());
  std::ranges::partition(models,
                         [&](const fs::path& path) { return path.filename() == likely_name; });
  return models;
}

std::optional<LocalCopy> open_if_offered(const fs::path& path, const Offer& offer,
                                         const fs::path& cache_dir,
                                         const weights::StopCheck& check_stop) {
  if (!has_offered_sizes(path, offer)) return std::nullopt;
  try {
    gguf::File file(path);
    if (!std::ranges::equal(file.parts(), offer.header_sizes, {}, &gguf::File::Part::data_offset)) {
      return std::nullopt;
    }
    std::vector<DiskFile> parts = weights::open_parts_of(file);
    std::vector<weights::Digest> identities;
    for (size_t index = 0; index < parts.size(); ++index) {
      const DiskFile& part = parts[index];
      if (identities.emplace_back(weights::identity_of(part)).view() == offer.identities[index])
        continue;
      if (weights::content_digest(part, cache_dir, check_stop).view() != offer.digests[index]) {
        fail(part.path().string(), " differs from the coordinator's file");
      }
    }
    return LocalCopy{std::move(file), std::move(parts), std::move(identities)};
  } catch (const Error& error) {
    spdlog::warn("passing over a local model: {}", error.what());
    return std::nullopt;
  }
}

}  // namespace shoal::worker
