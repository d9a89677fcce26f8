#include "tests/engine/conformance.h"

namespace shoal::testing {

// Three threads share work out unevenly.
std::vector<Subject> subjects() {
  std::vector<Subject> all;
  for (const std::string& name : cpu_instruction_sets()) {
    all.push_back({name, [name] { return make_cpu_backend({3, name}); }});
  }
  return all;
}

namespace {

TEST(CpuBackend, RefusesAnUnknownInstructionSetByName) {
  EXPECT_THAT([] { make_cpu_backend({1, "altivec"}); }, fails_with("cannot run \"altivec\""));
}

}  // namespace
}  // namespace shoal::testing
