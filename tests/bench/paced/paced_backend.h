#pragma once

#include <filesystem>
#include <memory>

#include "engine/backend/backend.h"
#include "tests/bench/paced/made_up_text.h"

namespace shoal::paced {

// What a machine's kernels reach, in a second.
struct Rates {
  double bytes = 0;
  double multiply_adds = 0;
};

// A GPU that computes nothing and holds no weights, but takes as long as the machine would: for
// each operation, the time of its bytes plus that of its multiply-adds. It shares no code with the
// planner's cost model. Its routers pick evenly at random, and its logits leave the sampler no
// choice but `text`. It knows only whole output matrices, and so suits no tensor split.
std::unique_ptr<Backend> make_paced_backend(Rates rates, MadeUpText text,
                                            const std::filesystem::path& timeline);

}  // namespace shoal::paced
