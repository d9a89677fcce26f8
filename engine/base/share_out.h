#pragma once

#include <cstddef>
#include <functional>

namespace shoal {

// Calls `task(i, is_caller)` for each i below `count`, on the caller's thread and on others that
// last only for the call. Zero threads means one for each processor. If a task throws, no more
// begin, and this throws the same.
void share_out(size_t count, unsigned threads, const std::function<void(size_t, bool)>& task);

}  // namespace shoal
