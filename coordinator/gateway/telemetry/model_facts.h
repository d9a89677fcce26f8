#pragma once

#include <cstdint>
#include <ctime>
#include <string>

#include "coordinator/cluster/status.h"
#include "engine/model/summary.h"

namespace shoal::gateway {

// What can be said of a model without loading it.
struct ModelFacts {
  std::string name;
  std::string architecture;
  Summary summary = Summary::kNone;
  bool is_encoder = false;
  uint32_t context = 0;  // the most that it may get
  uint32_t width = 0;
  uint64_t parameters = 0;
  std::string weight_type;  // that most of its weights have
  uint64_t file_bytes = 0;
  std::time_t modified = 0;
  std::string digest;  // in hex; of its name, size and time, and not of its contents

  // Ollama's clients add this tag to a name that has none.
  std::string tagged_name() const {
    return name.find(':') == std::string::npos ? name + ":latest" : name;
  }
  // A prompt must be shorter.
  uint32_t context_in(const ClusterStatus& status) const {
    return status.accepting ? status.accepted_context_tokens : context;
  }
};

// One of a server's models at one moment.
struct ModelState {
  const ModelFacts* facts = nullptr;
  ClusterStatus status;
};

}  // namespace shoal::gateway
