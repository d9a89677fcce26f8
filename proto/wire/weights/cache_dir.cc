#include "proto/wire/weights/cache_dir.h"

#include <spdlog/spdlog.h>

#include "engine/base/disk_file.h"

namespace shoal::weights {

void make_private_folder(const std::filesystem::path& folder) {
  make_folder_for(folder / "");
  if (!close_to_others(folder)) spdlog::warn("cannot close {} to other users", folder.string());
}

void close_cache_to_others(const std::filesystem::path& cache_dir) {
  for (const std::string_view name : {kDigestFolder, kWeightFolder}) {
    std::error_code absent;
    if (std::filesystem::is_directory(cache_dir / name, absent))
      make_private_folder(cache_dir / name);
  }
}

std::filesystem::path cache_dir_or_default(const std::filesystem::path& chosen) {
  return chosen.empty() ? user_cache_dir() / "shoal" : chosen;
}

}  // namespace shoal::weights
