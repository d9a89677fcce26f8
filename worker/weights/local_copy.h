// Finding an offered model among the files that this machine already has.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "engine/gguf/file.h"
#include "proto/wire/weights/digest.h"
#include "worker/weights/offer.h"

namespace shoal::worker {

// The GGUF models in and under `folder`, those called `likely_name` first.
std::vector<std::filesystem::path> list_models(const std::filesystem::path& folder,
                                               const std::filesystem::path& likely_name);

struct LocalCopy {
  gguf::File file;
  std::vector<DiskFile> parts;
  std::vector<weights::Digest> identities;  // under which they were found to have the right bytes
};

// The model at `path`, if it has the very bytes of the offered one.
std::optional<LocalCopy> open_if_offered(const std::filesystem::path& path, const Offer& offer,
                                         const std::filesystem::path& cache_dir,
                                         const weights::StopCheck& check_stop);

}  // namespace shoal::worker
