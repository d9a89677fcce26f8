// The folder where a node keeps received weights and the digests of files. The model may have been
// private where it came from, so all of it is for its owner alone.
#pragma once

#include <filesystem>
#include <string_view>

namespace shoal::weights {

inline constexpr std::string_view kDigestFolder = "digests-v1";
inline constexpr std::string_view kWeightFolder = "weights-v1";

// `chosen`, or the default if that is empty.
std::filesystem::path cache_dir_or_default(const std::filesystem::path& chosen);

// Makes the folder if need be, and closes it to other users, or warns that it cannot.
void make_private_folder(const std::filesystem::path& folder);

// The same for those of the two folders above that exist.
void close_cache_to_others(const std::filesystem::path& cache_dir);

}  // namespace shoal::weights
