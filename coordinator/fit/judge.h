#pragma once

#include <span>
#include <vector>

#include "coordinator/fit/listener.h"
#include "coordinator/fit/model.h"
#include "coordinator/quality/chunks.h"

namespace shoal::fit {

// Runs a file on a text as a CPU worker would, but a layer at a time. Returns its KL divergence
// from `source` for each row that is scored. `source_states` are those rows before the output
// matrix.
std::vector<double> judge(const gguf::File& file, const quality::Chunks& text, const Model& source,
                          std::span<const float> source_states, unsigned threads,
                          const Listener::Progress& progress);

}  // namespace shoal::fit
