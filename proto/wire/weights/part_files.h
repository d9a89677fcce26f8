#pragma once

#include <vector>

#include "engine/base/disk_file.h"
#include "engine/gguf/file.h"

namespace shoal::weights {

// A model's parts, to be read by descriptor. Through their mappings, pages would stay resident, and
// a truncation or a bad sector would kill the process. Throws if they no longer have the sizes and
// the headers that `file` was opened with.
std::vector<DiskFile> open_parts_of(const gguf::File& file);

}  // namespace shoal::weights
