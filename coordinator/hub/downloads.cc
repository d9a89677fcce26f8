#include "coordinator/hub/downloads.h"

#include <fcntl.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <set>

#include "coordinator/convert/convert.h"
#include "coordinator/hub/reference.h"
#include "engine/base/disk_file.h"
#include "engine/base/lower_case.h"
#include "engine/gguf/file.h"

namespace shoal::hub {
namespace {

namespace fs = std::filesystem;
using Kind = CachedFiles::Kind;

// Files and links, and none if there is no such folder. Links to folders are not followed.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder, absent)) {
    if (entry.is_regular_file(absent)) files.push_back(entry);
  }
  return files;
}

std::set<fs::path> targets_of(std::span<const fs::path> paths) {
  std::set<fs::path> targets;
  for (const fs::path& path : paths) targets.insert(fs::weakly_canonical(path));
  return targets;
}

// Linux grants a lease for writing only on a file that nobody else has open or mapped.
bool is_open_elsewhere(const fs::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  // Whoever opens it during the lease causes a signal, so that must be one which is ignored.
  return file && fcntl(file.get(), F_SETSIG, SIGURG) == 0 &&
         fcntl(file.get(), F_SETLEASE, F_WRLCK) != 0 && errno == EAGAIN;
}

void add_repository(const fs::path& folder, const std::string& repository,
                    std::vector<CachedFiles>& all) {
  std::map<std::pair<std::string, Kind>, std::vector<fs::path>> groups;
  const std::string name = fs::path(repository).filename().string() + '-';
  for (const fs::path& file : files_under(folder / "shoal")) {
    const std::string stem = file.stem();
    if (file.extension() != ".gguf" || !stem.starts_with(name)) continue;
    groups[{stem.substr(name.size()), Kind::kConversion}].push_back(file);
  }
  for (const fs::path& file : files_under(folder / "snapshots")) {
    const fs::path with_commit = file.lexically_relative(folder / "snapshots");
    const fs::path within = with_commit.lexically_relative(*with_commit.begin());
    if (file.extension() == ".safetensors" && is_checkpoint_file(within.string()) &&
        fs::exists(folder / "shoal")) {
      groups[{"safetensors", Kind::kSafetensors}].push_back(file);
    } else if (lower_case(file.extension().string()) == ".gguf") {
      groups[{gguf::part_paths(within).front(), Kind::kGguf}].push_back(file);
    }
  }
  for (const fs::path& file : files_under(folder / "blobs")) {
    if (file.extension() == ".incomplete")
      groups[{"unfinished", Kind::kUnfinished}].push_back(file);
  }
  for (auto& [key, paths] : groups)
    all.push_back({key.second, repository, key.first, folder, std::move(paths)});
}

}  // namespace

uint64_t CachedFiles::bytes() const {
  uint64_t sum = 0;
  for (const fs::path& target : targets_of(paths)) sum += fs::file_size(target);
  return sum;
}

bool CachedFiles::is_in_use() const { return std::ranges::any_of(paths, is_open_elsewhere); }

std::vector<CachedFiles> list_downloads(const fs::path& cache) {
  constexpr std::string_view kPrefix = "models--";
  std::vector<CachedFiles> all;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(cache, absent)) {
    std::string name = entry.path().filename();
    const size_t dashes = name.find("--", kPrefix.size());
    if (!name.starts_with(kPrefix) || dashes == std::string::npos) continue;
    add_repository(entry, name.replace(dashes, 2, "/").substr(kPrefix.size()), all);
  }
  std::ranges::sort(all, {}, &CachedFiles::name);
  return all;
}

std::vector<const CachedFiles*> find_downloads(std::span<const CachedFiles> all,
                                               const std::string& name) {
  const auto exact = std::ranges::find(all, name, &CachedFiles::name);
  if (exact != all.end()) return {&*exact};
  const Reference reference = parse_reference(name);
  const std::string label = lower_case(reference.quant);
  std::vector<const CachedFiles*> found;
  for (const CachedFiles& files : all) {
    if (lower_case(files.repository) != lower_case(reference.repository)) continue;
    const bool is_gguf_model = files.kind == Kind::kGguf && !is_accessory_file(files.label);
    const bool is_model = is_gguf_model || files.kind == Kind::kConversion;
    const bool is_meant = label.empty()
                              ? is_model
                              : lower_case(files.label) == label ||
                                    (is_gguf_model && has_quantization(files.label, label));
    if (is_meant) found.push_back(&files);
  }
  return found;
}

uint64_t remove_download(const CachedFiles& files) {
  const fs::path blobs = fs::weakly_canonical(files.folder / "blobs");
  const std::set<fs::path> targets = targets_of(files.paths);
  uint64_t freed = 0;
  const auto remove = [&](const fs::path& path) {
    const uint64_t bytes = fs::is_symlink(path) ? 0 : fs::file_size(path);
    if (std::error_code error; !fs::remove(path, error)) {
      fail("cannot delete ", path.string(), ": ", error.message());
    }
    freed += bytes;
  };
  std::ranges::for_each(files.paths, remove);
  // A link that leads out of the blobs is to a file that somebody else has put there.
  const std::set<fs::path> still_linked = targets_of(files_under(files.folder / "snapshots"));
  for (const fs::path& target : targets) {
    if (target.parent_path() == blobs && !still_linked.contains(target) && fs::exists(target))
      remove(target);
  }
  return freed;
}

}  // namespace shoal::hub
