#include "engine/backend/cpu/cores.h"
#include "tests/engine/backend/conformance.h"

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

// Eight cores, of which processors n and n + 8 share one.
class Cores : public ::testing::Test {
 protected:
  Cores() {
    for (const int number : all_) {
      put(concat("sys/devices/system/cpu/cpu", number, "/topology/thread_siblings_list"),
          concat(number % 8, ",", number % 8 + 8, "\n"));
    }
  }

  void put(const std::string& name, const std::string& contents) const {
    std::filesystem::create_directories((root_.path() / name).parent_path());
    write_file(root_.path() / name, contents);
  }
  unsigned among(const std::vector<int>& processors) const {
    return cpu::usable_cores(processors, root_.path());
  }

  const std::vector<int> all_ = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  TempDir root_;
};

TEST_F(Cores, CountOnceHoweverManyOfTheirThreadsAreAllowed) {
  EXPECT_EQ(among(all_), 8U);
  EXPECT_EQ(among({0, 8, 9}), 2U);
  EXPECT_EQ(among({20, 21}), 2U) << "of unknown topology";
}

TEST_F(Cores, StayWithinTheTightestQuota) {
  put("proc/self/cgroup", "0::/pod/box\n");
  put("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
  EXPECT_EQ(among(all_), 8U);
  put("sys/fs/cgroup/pod/cpu.max", "350000 100000\n");
  EXPECT_EQ(among(all_), 3U);
  EXPECT_EQ(among({0, 1}), 2U);
  put("sys/fs/cgroup/pod/box/cpu.max", "25000 100000\n");
  EXPECT_EQ(among(all_), 1U);
}

TEST_F(Cores, StayWithinAVersion1Quota) {
  put("proc/self/cgroup", "6:cpuset:/other\n5:cpu,cpuacct:/docker/abc\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(among(all_), 8U);
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(among(all_), 4U);
}

}  // namespace
}  // namespace shoal::testing
