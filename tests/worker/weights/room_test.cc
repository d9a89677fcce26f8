// Delivering ahead of time, and what a worker says of the room on its disk.
#include <sched.h>
#include <sys/mount.h>

#include "tests/worker/weights/delivery_fixture.h"

namespace shoal::testing {
namespace {

namespace fs = std::filesystem;

class WeightRoom : public WeightFolders {
 protected:
  // What the planner counts.
  uint64_t sum_of(const std::vector<TensorSlice>& slices) const {
    return source.header_bytes() + total_bytes(slices);
  }

  static uint64_t room_in_refusal(const std::function<void()>& delivery) {
    try {
      delivery();
    } catch (const cluster::NoRoomForShare& refusal) {
      return refusal.room_bytes;
    }
    ADD_FAILURE() << "the share was not refused";
    return 0;
  }

  const Source source = source_in("a");
  const std::vector<TensorSlice> first = source.layers(1, 2), second = source.layers(2, 3),
                                 third = source.layers(4, 5);
  const uint64_t layer_bytes = total_bytes(first);
};

TEST_F(WeightRoom, StagingLeavesTheRunningShareAndMakesTheDeliveryFree) {
  const ServedStore worker({.cache_dir = cache});
  const std::string ticket = source.deliver(worker, first).ticket;
  EXPECT_EQ(source.stage(worker, second), total_bytes(second));
  EXPECT_TRUE(source.reads_true_bytes(*worker.store.open(ticket), first));
  EXPECT_EQ(source.deliver(worker, second).bytes_sent, 0U);
}

TEST_F(WeightRoom, StagingSendsNothingWhereBothSharesDoNotFit) {
  const ServedStore worker({.cache_dir = cache, .cache_size = sum_of(first) + layer_bytes / 2});
  const std::string ticket = source.deliver(worker, first).ticket;
  EXPECT_EQ(source.stage(worker, second), 0U);
  EXPECT_TRUE(source.reads_true_bytes(*worker.store.open(ticket), first));
  EXPECT_EQ(source.deliver(worker, second).bytes_sent, total_bytes(second));
}

TEST_F(WeightRoom, StagingGivesUpOnlyWhatEarlierPlansNeeded) {
  const uint64_t cap = sum_of(first) + layer_bytes * 3 / 2;
  const ServedStore worker({.cache_dir = cache, .cache_size = cap});
  source.deliver(worker, first);
  const std::string ticket = source.deliver(worker, second).ticket;
  EXPECT_EQ(source.stage(worker, third), total_bytes(third));
  EXPECT_LE(cached_disk_bytes(), cap);
  EXPECT_TRUE(source.reads_true_bytes(*worker.store.open(ticket), second));
}

TEST_F(WeightRoom, StagingEvictsTheModelOfAnEarlierCoordinator) {
  const Source earlier(near_copy_in("b"), root / "coordinator-cache");
  const ServedStore worker({.cache_dir = cache, .cache_size = sum_of(first) + layer_bytes / 2});
  earlier.deliver(worker, first);
  EXPECT_EQ(source.stage(worker, second), sum_of(second));
}

TEST_F(WeightRoom, ARefusalGivesTheRoomAndDestroysNothing) {
  const Source other(near_copy_in("b"), root / "coordinator-cache");
  const uint64_t cap = sum_of(first) * 3;
  const ServedStore worker({.cache_dir = cache, .cache_size = cap});
  other.deliver(worker, first);
  source.deliver(worker, second);
  for (const uint64_t room :
       {room_in_refusal([&] { source.stage(worker, source.everything()); }),
        room_in_refusal([&] { source.deliver(worker, source.everything()); })}) {
    EXPECT_LE(room, cap);
    EXPECT_GE(room, cap - (16 << 10));
  }
  EXPECT_EQ(source.deliver(worker, second).bytes_sent, 0U);
  EXPECT_EQ(other.deliver(worker, first).bytes_sent, 0U);
}

TEST_F(WeightRoom, AShareThatOnlyItsBlocksMakeTooLargeIsAboveTheRoom) {
  std::vector<TensorSlice> scattered;
  for (const LayerLayout& layer : source.layout.layers) {
    for (const auto& expert : experts_of(layer)) scattered.push_back(expert.gate.take_rows(0, 1));
  }
  const ServedStore worker({.cache_dir = cache, .cache_size = sum_of(scattered) + (64 << 10)});
  EXPECT_LT(room_in_refusal([&] { source.deliver(worker, scattered); }), sum_of(scattered));
}

TEST_F(WeightRoom, AnyRangeOfLayersWithinTheStatedRoomIsAccepted) {
  for (uint32_t end = 2; end <= source.layout.config.layers(); ++end) {
    const std::vector<TensorSlice> share = source.layers(1, end);
    uint64_t cap = sum_of(share);
    while (worker::WeightStore({.cache_dir = cache, .cache_size = cap}).disk_bytes() <
           sum_of(share)) {
      cap += 512;
    }
    EXPECT_LE(cap, sum_of(share) + (64 << 10));
    source.deliver(ServedStore({.cache_dir = cache, .cache_size = cap}), share);
    EXPECT_LE(cached_disk_bytes(), cap);
  }
}

TEST_F(WeightRoom, AWorkerThatMayFindACopyStatesNoRoom) {
  EXPECT_FALSE(worker::WeightStore({.cache_dir = cache, .on_loopback = true}).disk_bytes());
  EXPECT_FALSE(worker::WeightStore({.model_dir = root, .cache_dir = cache}).disk_bytes());
  const auto stated =
      static_cast<double>(worker::WeightStore({.cache_dir = cache}).disk_bytes().value_or(0));
  EXPECT_NEAR(stated / static_cast<double>(fs::space(root).available), 0.8, 0.05);
  EXPECT_FALSE(fs::exists(cache));
}

// The cache is a small file system of its own, which only this thread and its children see.
class SmallDisk : public WeightRoom {
 protected:
  void SetUp() override {
    fs::create_directory(cache);
    const std::string size = concat("size=", 2 * sum_of(source.everything()));
    if (unshare(CLONE_NEWNS) != 0 || mount("", "/", "", MS_REC | MS_PRIVATE, "") != 0 ||
        mount("tmpfs", cache.c_str(), "tmpfs", 0, size.c_str()) != 0) {
      GTEST_SKIP() << "this process may not mount a file system";
    }
    mounted = true;
  }

  void TearDown() override {
    if (mounted) umount2(cache.c_str(), MNT_DETACH);
  }

  bool mounted = false;
};

TEST_F(SmallDisk, ThatFillsInMidTransferRefusesAndThenTakesWhatItSaidItCould) {
  const ServedStore worker({.cache_dir = cache});
  const uint64_t left = sum_of(source.layers(1, 4));
  const auto crowd_it = [&](uint64_t sent, uint64_t) {
    if (sent != 0) return;
    DiskFile(cache / "film", DiskFile::Mode::kWrite)
        .write(0, std::string(fs::space(cache).available - left, 'x'));
  };
  const uint64_t room = room_in_refusal(
      [&] { source.sender.deliver(worker.channel, source.everything(), crowd_it); });
  EXPECT_NEAR(static_cast<double>(room) / static_cast<double>(left), 0.8, 0.05);
  ASSERT_LE(sum_of(source.layers(5, 7)), room);
  source.deliver(worker, source.layers(5, 7));
}

}  // namespace
}  // namespace shoal::testing
