// Opening a back end, and measuring what it can do.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/backend/backend.h"

namespace shoal {

// The scalar oracle: slow, and plain enough to check by eye.
std::unique_ptr<Backend> make_reference_backend();

// The instruction sets that this processor can run, best first, such as "avx512" and "avx2".
std::vector<std::string> cpu_instruction_sets();

// The physical cores that this process may use.
unsigned default_thread_count();

struct CpuOptions {
  unsigned threads = 0;         // zero for `default_thread_count()`; the caller is one of them
  std::string instruction_set;  // empty for the best
};

// Its threads sleep while it is idle. Throws an Error for an instruction set that cannot run.
std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options = {});

}  // namespace shoal
