// What becomes of deliveries when the coordinator's file is meddled with.
#include <fcntl.h>

#include "tests/worker/weights/delivery_fixture.h"

namespace shoal::testing {
namespace {

namespace fs = std::filesystem;
using cluster::ModelChanged;

void touch(const fs::path& path) {
  let_file_times_advance();
  ASSERT_EQ(utimensat(AT_FDCWD, path.c_str(), nullptr, 0), 0);
}

using ModelChange = WeightFolders;

TEST_F(ModelChange, WhileTheFileIsFirstReadIsAnError) {
  const fs::path path = copy_model("tiny-qwen35moe", root / "a");
  // With half a terabyte of nothing at its end, it is not read through while the test lasts.
  fs::resize_file(path, uint64_t{1} << 39);
  const gguf::File file(path);
  const cluster::WeightSender sender(file, root / "coordinator-cache");
  touch(path);
  EXPECT_THAT([&] { sender.deliver(ServedStore({.cache_dir = cache}).channel, {}); },
              ::testing::ThrowsMessage<ModelChanged>(::testing::HasSubstr("first being read")));
}

TEST_F(ModelChange, OtherBytesAreNeverSentAndTheOldOnesServeAgain) {
  const Source source = source_in("a");
  const ServedStore worker({.cache_dir = cache});
  source.deliver(worker, source.layers(0, 1));
  const uint64_t offset = source.matrix_in_layer(1).offset;
  flip_byte(source.path(), offset);
  EXPECT_THROW(source.stage(worker, source.layers(0, 2)), ModelChanged);
  EXPECT_THROW(source.deliver(worker, source.layers(0, 2)), ModelChanged);
  const ServedStore local({.cache_dir = root / "local", .on_loopback = true});
  EXPECT_THROW(source.deliver(local, source.layers(0, 1)), ModelChanged);
  EXPECT_EQ(source.deliver(worker, source.layers(0, 1)).bytes_sent, 0U);

  flip_byte(source.path(), offset);
  source.deliver(worker, source.layers(0, 2));
  EXPECT_EQ(source.deliver(local, source.everything()).bytes_sent, 0U);
}

TEST_F(ModelChange, ATouchInMidTransferDoesNotStopIt) {
  const Source source = source_in("a");
  const ServedStore worker({.cache_dir = cache});
  const auto progress = [&](uint64_t, uint64_t) { touch(source.path()); };
  const auto delivery = source.sender.deliver(worker.channel, source.layers(1, 2), progress);
  EXPECT_TRUE(source.reads_true_bytes(*worker.store.open(delivery.ticket), source.layers(1, 2)));
}

TEST_F(ModelChange, ATruncationUnderAReaderIsAnErrorAndLeavesTheHeader) {
  const Source source = source_in("a");
  const ServedStore worker({.cache_dir = cache, .on_loopback = true});
  const auto held = worker.store.open(source.deliver(worker, source.everything()).ticket);
  fs::resize_file(source.path(), 0);
  EXPECT_THROW(source.reads_true_bytes(*held, source.everything()), worker::WeightsDamaged);
  EXPECT_EQ(held->file().metadata().get<std::string_view>("general.architecture"), "qwen35moe");
}

TEST_F(ModelChange, OnlyTheSameBytesHaveTheSameFingerprint) {
  for (const bool on_loopback : {false, true}) {
    const std::string name = concat("on-loopback-", on_loopback);
    const ServedStore worker({.cache_dir = cache, .on_loopback = on_loopback});
    const auto fingerprint_of = [&](const Source& source) {
      return worker.store.open(source.deliver(worker, source.layers(0, 1)).ticket)->fingerprint();
    };
    const fs::path path = copy_model("tiny-qwen35moe", root / name);
    const std::string first = fingerprint_of({path, cache});
    EXPECT_EQ(fingerprint_of({path, cache}), first);
    EXPECT_NE(fingerprint_of({near_copy_in(name + "-tuned"), cache}), first);
  }
}

}  // namespace
}  // namespace shoal::testing
