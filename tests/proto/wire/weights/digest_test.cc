#include "proto/wire/weights/digest.h"

#include <chrono>
#include <thread>

#include "tests/support/support.h"

namespace shoal::weights {
namespace {

namespace fs = std::filesystem;

class ContentDigest : public ::testing::Test {
 protected:
  // Waits for the file's times to lie a tick in the past.
  void write(std::string_view contents) const {
    testing::write_file(path, contents);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }

  Digest digest() {
    return content_digest(DiskFile(path, DiskFile::Mode::kRead), cache, [&] { ++reads; });
  }

  testing::TempDir folder;
  fs::path path = folder.path() / "file";
  fs::path cache = folder.path() / "cache";
  int reads = 0;
};

TEST(Digest, IsThePublishedHash) {
  EXPECT_EQ(Digest::of("").hex(), "99aa06d3014798d86001c324468d497f");
}

TEST_F(ContentDigest, ReadsAFileOnlyOnce) {
  const std::string contents(700'001, 'x');
  write(contents);
  EXPECT_EQ(digest(), Digest::of(contents));
  EXPECT_GT(std::exchange(reads, 0), 0);
  EXPECT_EQ(digest(), Digest::of(contents));
  EXPECT_EQ(reads, 0);
}

TEST_F(ContentDigest, SeesAChangeThatKeepsTheSizeAndTheTime) {
  write("before");
  const fs::file_time_type modified = fs::last_write_time(path);
  EXPECT_EQ(digest(), Digest::of("before"));
  write("BEFORE");
  fs::last_write_time(path, modified);
  EXPECT_EQ(digest(), Digest::of("BEFORE"));
}

TEST_F(ContentDigest, NeedsNoWritableCache) {
  write("contents");
  cache = path / "under-a-file";
  EXPECT_EQ(digest(), Digest::of("contents"));
}

}  // namespace
}  // namespace shoal::weights
