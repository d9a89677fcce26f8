// A hollow model is a header and then a hole as long as its tensors. Nothing need be read from the
// hole, and reading 100 GB of zeros would take longer than the benchmark.
#pragma once

#include <filesystem>

#include "engine/gguf/file.h"

namespace shoal::paced {

// Leaves the digest of the header where a coordinator with that cache looks for the whole file's.
// Throws an Error unless the file is hollow, and the header so tells it from any other.
void remember_fingerprint(const gguf::File& model, const std::filesystem::path& cache_dir);

}  // namespace shoal::paced
