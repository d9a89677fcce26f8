#pragma once

#include <cstddef>
#include <span>

#include "engine/backend/cpu/kernels.h"
#include "engine/backend/cpu/thread_pool.h"
#include "engine/backend/observer.h"
#include "engine/base/error.h"
#include "engine/base/numbers.h"

namespace shoal::cpu {

// What one operation works with. Borrowed, and made afresh for each, so what an operation takes
// from the workspace is free again when it returns.
struct Context {
  const Kernels& kernels;
  ThreadPool& pool;
  std::span<std::byte> workspace;
  Observer* observer = nullptr;

  bool is_watched() const { return observer != nullptr && observer->is_watching(); }

  // Uninitialised.
  template <typename T>
  std::span<T> take(size_t count) {
    const size_t bytes = round_up<size_t>(count * sizeof(T), 64);
    invariant(bytes <= workspace.size(), "workspace_bytes covers every operation");
    const std::span<T> taken(reinterpret_cast<T*>(workspace.data()), count);
    workspace = workspace.subspan(bytes);
    return taken;
  }

  // Calls `task(row)` for each row, sharing them out only where that is worth a hand-over.
  template <typename Task>
  void each_row(size_t rows, size_t width, const Task& task) const {
    constexpr size_t kValuesInTask = 8192;
    pool.run_in_pieces(rows, ceil_div(kValuesInTask, width), [&](size_t begin, size_t end) {
      for (size_t row = begin; row < end; ++row) task(row);
    });
  }
};

}  // namespace shoal::cpu
