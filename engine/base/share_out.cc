#include "engine/base/share_out.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace shoal {

void share_out(size_t count, unsigned threads, const std::function<void(size_t, bool)>& task) {
  if (threads == 0) threads = std::max(std::thread::hardware_concurrency(), 1U);
  std::atomic<size_t> next = 0;
  std::vector<std::exception_ptr> errors(std::clamp<size_t>(count, 1, threads));
  const auto work = [&](size_t thread) {
    try {
      for (size_t i = next++; i < count; i = next++) task(i, thread == 0);
    } catch (...) {
      errors[thread] = std::current_exception();
      next = count;
    }
  };
  std::vector<std::jthread> helpers;
  for (size_t thread = 1; thread < errors.size(); ++thread) helpers.emplace_back(work, thread);
  work(0);
  helpers.clear();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace shoal
