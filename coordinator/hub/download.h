#pragma once

#include <filesystem>
#include <string>

#include "coordinator/hub/hub.h"
#include "coordinator/hub/reference.h"

namespace shoal::hub {

// Makes `blob` from what the hub serves at `url_path`. The bytes gather in BLOB.incomplete, where
// the next call resumes, and take the blob's name only once their size and hash are right. The
// caller holds the blob's lock.
void download(const std::string& url_path, const RepositoryFile& file,
              const std::filesystem::path& blob, const Settings& settings,
              const Observer& observer);

}  // namespace shoal::hub
