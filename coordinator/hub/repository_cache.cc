#include "coordinator/hub/repository_cache.h"

#include <algorithm>
#include <utility>

#include "engine/base/atomic_file.h"

namespace shoal::hub {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string repository) {
  return "models--" + repository.replace(repository.find('/'), 1, "--");
}

Revision read_snapshot(const fs::path& snapshot) {
  Revision revision{.commit = snapshot.filename().string()};
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot)) {
    if (!entry.is_regular_file()) continue;
    // A cache that was copied without its links has lost the hashes.
    const std::string hash =
        entry.is_symlink() ? fs::read_symlink(entry).filename().string() : revision.commit;
    revision.files.push_back(
        {entry.path().lexically_relative(snapshot).string(), entry.file_size(), hash});
  }
  return revision;
}

}  // namespace

bool has_size(const fs::path& path, uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size && !error;
}

RepositoryCache::RepositoryCache(const fs::path& cache, const std::string& repository)
    : folder_(cache / folder_name(repository)), locks_(cache / ".locks" / folder_.filename()) {}

fs::path RepositoryCache::blob(const RepositoryFile& file) const {
  return folder_ / "blobs" / file.hash;
}

fs::path RepositoryCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

DiskFile RepositoryCache::lock(const std::string& name, const Observer& observer) const {
  while (true) {
    DiskFile file(locks_ / (name + ".lock"), DiskFile::Mode::kWrite);
    if (!file.try_lock(DiskFile::Lock::kExclusive)) {
      observer.notice("waiting for another process that is getting the same file");
      file.lock(DiskFile::Lock::kExclusive);
    }
    // Some holders remove the file as they let go, and a lock on a removed file keeps nobody out.
    if (file.status().st_nlink > 0) return file;
  }
}

void RepositoryCache::link(const std::string& commit, const RepositoryFile& file) const {
  const fs::path path = snapshot(commit) / file.path;
  if (has_size(path, file.size)) return;
  make_folder_for(path);
  fs::remove(path);
  fs::create_symlink(blob(file).lexically_relative(path.parent_path()), path);
}

std::string RepositoryCache::main_commit() const {
  return read_whole_file(folder_ / "refs/main").value_or("");
}

void RepositoryCache::set_main(const std::string& commit) const {
  if (main_commit() != commit) replace_file(folder_ / "refs/main", commit);
}

std::vector<Revision> RepositoryCache::revisions() const {
  std::vector<fs::directory_entry> snapshots;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "snapshots", ignored)) {
    if (entry.is_directory()) snapshots.push_back(entry);
  }
  const std::string main = main_commit();
  std::ranges::sort(snapshots, std::greater(), [&](const fs::directory_entry& entry) {
    return std::pair(entry.path().filename() == main, entry.last_write_time());
  });
  std::vector<Revision> revisions;
  for (const fs::directory_entry& entry : snapshots) revisions.push_back(read_snapshot(entry));
  return revisions;
}

}  // namespace shoal::hub
