#include "engine/gguf/early_header.h"
#include "engine/model/layout.h"
#include "tests/support/models.h"
#include "tests/support/support.h"

namespace shoal::testing {
namespace {

namespace fs = std::filesystem;

class GgufFile : public ::testing::Test {
 protected:
  auto opening(const std::string& contents) const {
    write_file(path_, contents);
    return [this] { read_layout(gguf::File(path_)); };
  }

  // Overwrites what lies `skip` bytes after the first `text`.
  template <typename T>
  static std::string patched(std::string file, std::string_view text, size_t skip, T value) {
    return file.replace(file.find(text) + text.size() + skip, sizeof(T),
                        reinterpret_cast<const char*>(&value), sizeof(T));
  }

  TempDir folder_;
  fs::path path_ = folder_.path() / "model.gguf";
};

TEST_F(GgufFile, SaysWhatAFileIsInstead) {
  EXPECT_THAT(opening(""), fails_with("model.gguf: the file is empty"));
  EXPECT_THAT(opening("version https://git-lfs.github.com/spec/v1\n"),
              fails_with("Git LFS pointer"));
  EXPECT_THAT(opening("\n<!DOCTYPE html><html>"), fails_with("saved web page"));
  EXPECT_THAT(opening(R"({"error":"Invalid credentials"})"), fails_with("error message"));
  EXPECT_THAT(opening(std::string("\x3c\0\0\0\0\0\0\0{\"a\":1}", 15)), fails_with("safetensors"));
  EXPECT_THAT(opening("ggjt\3..."), fails_with("not a GGUF"));
  EXPECT_THAT([&] { return gguf::File(folder_.path()); }, fails_with("is a folder"));
  EXPECT_THAT([&] { return gguf::File(folder_.path() / "absent"); }, fails_with("No such file"));
}

TEST_F(GgufFile, GivesBothSizesOfATruncatedFile) {
  const std::string whole = read_file(test_model("tiny-qwen3"));
  EXPECT_THAT(opening(whole.substr(0, 100'000)),
              fails_with(concat("truncated: expected ", whole.size(), " bytes, found 100000")));
  for (const size_t size : {4, 7, 23, 24, 100, 5000}) {
    EXPECT_THAT(opening(whole.substr(0, size)), fails_with("truncated")) << size;
  }
}

TEST_F(GgufFile, RefusesWhatCannotBeTrue) {
  const std::string whole = read_file(test_model("tiny-qwen3"));
  const auto with = [&](std::string_view text, size_t skip, auto value) {
    return opening(patched(whole, text, skip, value));
  };
  EXPECT_THAT(with("GGUF", 0, 1U), fails_with("version 1"));
  EXPECT_THAT(with("GGUF", 0, 3U << 24), fails_with("big-endian"));
  EXPECT_THAT(with("GGUF", 4, UINT64_MAX), fails_with("claims 18446744073709551615 tensors"));
  EXPECT_THAT(with("general.architecture", 0, 99U), fails_with("value type 99"));
  EXPECT_THAT(with("tokenizer.ggml.tokens", 8, uint64_t{1} << 40), fails_with("list items"));
  // After a matrix's name: its dimension count, two dimensions, type and offset.
  constexpr std::string_view kName = "blk.1.attn_q.weight";
  EXPECT_THAT(with(kName, 0, 5U), fails_with("5 dimensions"));
  EXPECT_THAT(with(kName, 4, uint64_t{0}), fails_with("dimension of 0"));
  EXPECT_THAT(with(kName, 12, uint64_t{1} << 60), fails_with("claims a dimension"));
  EXPECT_THAT(with(kName, 20, 77U), fails_with("unknown type 77"));
  EXPECT_THAT(with(kName, 20, 12U), fails_with("Q4_K's blocks of 256 do not divide"));
  EXPECT_THAT(with(kName, 24, uint64_t{0}), fails_with("overlaps"));
  EXPECT_THAT(with(kName, 24, uint64_t{3}), fails_with("impossible offset"));
  EXPECT_THAT(with(kName, 24, UINT64_MAX - 31), fails_with("impossible offset"));
}

TEST_F(GgufFile, NamesAWeightTypeThatItDoesNotRun) {
  const std::string whole = read_file(test_model("tiny-f16"));
  const std::pair<uint32_t, const char*> others[] = {{9, "Q8_1"},   {15, "Q8_K"},  {24, "I8"},
                                                     {34, "TQ1_0"}, {35, "TQ2_0"}, {40, "NVFP4"},
                                                     {41, "Q1_0"}};
  for (const auto& [id, name] : others) {
    EXPECT_THAT(opening(patched(whole, "token_embd.weight", 20, id)),
                fails_with(concat("token_embd.weight is of type ", name, "; Shoal runs F32, ")));
  }
}

TEST_F(GgufFile, IsParsedAsSoonAsItsHeaderHasArrived) {
  const gguf::File file(test_model("tiny-qwen3"));
  const std::span<const std::byte> whole = file.parts()[0].mapping.bytes();
  const uint64_t header_size = file.parts()[0].data_offset;
  for (const uint64_t size : {uint64_t{0}, uint64_t{3}, uint64_t{5000}, header_size - 32}) {
    EXPECT_FALSE(gguf::parse_header_early(whole.first(size), whole.size())) << size;
  }
  EXPECT_EQ(gguf::parse_header_early(whole.first(header_size), whole.size()).value().tensors.size(),
            file.tensors().size());
}

TEST_F(GgufFile, OpensASplitModelByAnyPartAndNamesAMissingOne) {
  const gguf::File single(test_model("tiny-qwen35moe"));
  std::vector<fs::path> parts;
  for (const fs::path& part : gguf::part_paths(test_model("tiny-qwen35moe-split"))) {
    fs::copy(part, parts.emplace_back(folder_.path() / part.filename()));
  }
  ASSERT_EQ(parts.size(), 3U);
  EXPECT_EQ(gguf::File(parts[1]).tensors().size(), single.tensors().size());

  fs::rename(parts[2], path_);
  EXPECT_THAT([&] { return gguf::File(parts[0]); }, fails_with("-00003-of-00003.gguf is missing"));
  EXPECT_THAT([&] { return gguf::File(path_); }, fails_with("part 3 of a split model"));
  fs::rename(parts[0], path_);
  EXPECT_THAT([&] { return gguf::File(path_); }, fails_with("one of 3 parts"));
}

}  // namespace
}  // namespace shoal::testing
