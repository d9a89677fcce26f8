// What the other models of a server mean for one model's plans.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace shoal::director {

// Bytes of memory, by the worker's address.
using Claims = std::map<std::string, uint64_t>;

struct Neighbours {
  Claims loaded;  // of all that hold memory
  Claims pinned;  // of those among them that never make room
  // About what each of the others would take with a modest context, in ascending order.
  std::vector<uint64_t> unloaded_bytes;
};

}  // namespace shoal::director
