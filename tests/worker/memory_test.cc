#include "worker/memory.h"

#include "tests/support/support.h"

namespace shoal {
namespace {

constexpr uint64_t kAvailable = uint64_t{8000} * 1024;

class Memory : public ::testing::Test {
 protected:
  Memory() { put("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 10 kB\nMemAvailable:   8000 kB\n"); }

  void put(const std::string& name, const std::string& contents) {
    const std::filesystem::path path = root_.path() / name;
    std::filesystem::create_directories(path.parent_path());
    testing::write_file(path, contents);
  }
  uint64_t usable() const { return usable_memory(root_.path()); }

  testing::TempDir root_;
};

TEST_F(Memory, IsWhatIsAvailableWhereNothingLimitsIt) {
  EXPECT_EQ(usable(), kAvailable);
  put("proc/self/cgroup", "4:memory:/job\n0::/job\n");
  put("sys/fs/cgroup/job/memory.max", "max\n");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(usable(), kAvailable);
}

TEST_F(Memory, Version2CountsWhatIsUsedButNotThePageCache) {
  put("proc/self/cgroup", "0::/pod/box\n");
  put("sys/fs/cgroup/pod/box/memory.max", "5000\n");
  put("sys/fs/cgroup/pod/box/memory.current", "3000\n");
  put("sys/fs/cgroup/pod/box/memory.stat", "anon 500\ninactive_file 2000\nactive_file 400\n");
  EXPECT_EQ(usable(), 4400U);
  put("sys/fs/cgroup/pod/box/memory.high", "4000\n");
  EXPECT_EQ(usable(), 3400U);
}

TEST_F(Memory, AParentsTighterLimitHolds) {
  put("proc/self/cgroup", "0::/pod/box\n");
  put("sys/fs/cgroup/pod/box/memory.max", "5000\n");
  put("sys/fs/cgroup/pod/memory.max", "6000\n");
  put("sys/fs/cgroup/pod/memory.current", "4000\n");
  EXPECT_EQ(usable(), 2000U);
  put("sys/fs/cgroup/pod/memory.current", "7000\n");
  EXPECT_EQ(usable(), 0U);
}

TEST_F(Memory, Version1InAContainerThatSeesOnlyItsOwnGroup) {
  put("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n");
  put("sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  put("sys/fs/cgroup/memory/memory.usage_in_bytes", "1500\n");
  put("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
  EXPECT_EQ(usable(), 6000U);
}

TEST_F(Memory, AsksForTheFlagIfTheSystemDoesNotSay) {
  put("proc/meminfo", "MemTotal: 9000 kB\n");
  EXPECT_THAT([&] { usable(); }, testing::fails_with("--memory"));
}

}  // namespace
}  // namespace shoal
