#pragma once

#include <filesystem>

#include "coordinator/fit/listener.h"
#include "coordinator/fit/study.h"
#include "coordinator/fit/texts.h"

namespace shoal::fit {

// Runs the Trials of `model`, which is that of `file`. Each layer's results are kept under
// `cache_dir`, so a later call for the same file and texts goes on where this one ended, or has
// nothing left to do. Whatever is damaged there is made again.
Study calibrate(const gguf::File& file, const Model& model, const Texts& texts,
                const std::filesystem::path& cache_dir, unsigned threads, const Listener& listener);

}  // namespace shoal::fit
