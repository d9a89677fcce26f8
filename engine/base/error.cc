#include "engine/base/error.h"

#include <cstdlib>
#include <iostream>

namespace shoal {

void abort_on_broken_invariant(const char* promise, std::source_location where) {
  std::cerr << "shoal: this is a bug: " << where.file_name() << ':' << where.line()
            << " relies on: " << promise << '\n';
  std::abort();
}

}  // namespace shoal
