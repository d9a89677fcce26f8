#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "coordinator/hub/hub.h"
#include "coordinator/hub/reference.h"
#include "engine/base/disk_file.h"

namespace shoal::hub {

// One repository's folder in the Hugging Face cache, laid out and locked as huggingface_hub does:
// blobs/HASH, a link snapshots/COMMIT/PATH to each, and the commit of refs/main.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& cache, const std::string& repository);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path blob(const RepositoryFile& file) const;
  std::filesystem::path snapshot(const std::string& commit) const;

  // Waits for any other process that makes the thing of that name.
  [[nodiscard]] DiskFile lock(const std::string& name, const Observer& observer) const;

  void link(const std::string& commit, const RepositoryFile& file) const;
  void set_main(const std::string& commit) const;

  // What the snapshots hold: that of main first, and then the others, newest first.
  std::vector<Revision> revisions() const;

 private:
  std::string main_commit() const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// Whether `path` leads to a file of that size.
bool has_size(const std::filesystem::path& path, uint64_t size);

}  // namespace shoal::hub
