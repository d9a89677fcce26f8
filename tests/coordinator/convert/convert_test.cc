// Converted checkpoints, run by the engine, against transformers' answers. What the files hold,
// and what is refused, is in tests/coordinator/convert/test_convert.py.
#include "coordinator/convert/convert.h"

#include <algorithm>
#include <iostream>
#include <iterator>

#include "engine/backend/devices.h"
#include "engine/gguf/file.h"
#include "tests/models/accuracy.h"
#include "tests/support/models.h"
#include "tests/support/support.h"

namespace shoal::hub {
namespace {

using testing::Distance;
using testing::Expected;
using testing::kExactTolerance;
using testing::TempDir;
using testing::test_checkpoint;

class ConvertedModel : public ::testing::TestWithParam<std::string> {};

TEST_P(ConvertedModel, AgreesWithTransformers) {
  const TempDir folder;
  const std::filesystem::path model = folder.path() / "model.gguf";
  convert(test_checkpoint(GetParam()), model, {.type = WeightType::kF32});
  const Expected expected("hf-" + GetParam());
  for (const uint32_t step_tokens : {128, 1}) {
    const Distance distance =
        expected.measure(model, *make_cpu_backend({.threads = 2}), step_tokens);
    std::cout << GetParam() << " in steps of " << step_tokens << ": largest " << distance.largest
              << '\n';
    EXPECT_LT(distance.largest, kExactTolerance);
  }
}

INSTANTIATE_TEST_SUITE_P(Architectures, ConvertedModel,
                         ::testing::Values("qwen35", "qwen35moe", "qwen3", "qwen3moe", "qwen2",
                                           "llama", "granite", "granitemoe", "yarn", "linear-rope"),
                         [](const auto& test) {
                           std::string name = test.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

TEST(Convert, ReportsProgressUpToTheTotal) {
  const TempDir folder;
  std::vector<uint64_t> reports;
  uint64_t promised = 0;
  const auto progress = [&](uint64_t done, uint64_t total) {
    reports.push_back(done);
    promised = total;
  };
  convert(test_checkpoint("qwen2"), folder.path() / "model.gguf", {.progress = progress});

  ASSERT_GT(reports.size(), 1);
  EXPECT_TRUE(std::ranges::is_sorted(reports));
  EXPECT_EQ(reports.back(), promised);
  const gguf::File file(folder.path() / "model.gguf");
  EXPECT_EQ(promised, file.parts()[0].mapping.bytes().size() - file.parts()[0].data_offset);
}

TEST(Convert, LeavesTheOldFileAloneWhenStopped) {
  const TempDir folder;
  const std::filesystem::path model = folder.path() / "model.gguf";
  const std::filesystem::path checkpoint = test_checkpoint("qwen2");
  testing::write_file(model, "old");
  const ConvertOptions options{.progress = [](uint64_t, uint64_t) { fail("stop"); }};

  EXPECT_THAT([&] { convert(checkpoint, model, options); }, testing::fails_with("stop"));
  EXPECT_EQ(testing::read_file(model), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Convert, AsksForEveryFileOfACheckpointAndNoOthers) {
  for (const auto& entry : std::filesystem::directory_iterator(test_checkpoint("qwen35moe"))) {
    EXPECT_TRUE(is_checkpoint_file(entry.path().filename().string())) << entry.path();
  }
  for (const char* path : {"pytorch_model.bin", "consolidated.safetensors", "onnx/config.json",
                           "checkpoint-500/model.safetensors"}) {
    EXPECT_FALSE(is_checkpoint_file(path)) << path;
  }
}

}  // namespace
}  // namespace shoal::hub
