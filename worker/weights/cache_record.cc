#include "worker/weights/cache_record.h"

#include <bit>
#include <utility>

#include "engine/base/atomic_file.h"

namespace shoal::worker {
namespace {

using weights::ByteRange;
using weights::Digest;

constexpr std::string_view kFileName = "record";

// The file is the stamp, these rows, and a digest of both.
struct Row {
  enum class Kind : uint32_t { kReserved, kChunk };

  Kind kind;
  uint32_t part;
  uint64_t offset;
  uint64_t size;
  Digest digest;
};
static_assert(sizeof(Row) == 40 && std::endian::native == std::endian::little);

template <typename T>
T take(std::string_view& bytes) {
  std::array<char, sizeof(T)> value;
  bytes.copy(value.data(), value.size());
  bytes.remove_prefix(value.size());
  return std::bit_cast<T>(value);
}

void append_row(std::string& bytes, Row::Kind kind, const ByteRange& range, const Digest& digest) {
  const Row row{kind, range.part, range.offset, range.size, digest};
  bytes.append(reinterpret_cast<const char*>(&row), sizeof(row));
}

}  // namespace

weights::ByteRanges CacheRecord::present() const {
  std::vector<ByteRange> ranges;
  for (const Chunk& chunk : chunks) ranges.push_back(chunk.range);
  return weights::ByteRanges(std::move(ranges));
}

std::optional<CacheRecord> CacheRecord::load(const std::filesystem::path& model_folder) {
  const std::string contents = read_whole_file(model_folder / kFileName).value_or("");
  if (contents.size() % sizeof(Row) != 2 * sizeof(Digest)) return std::nullopt;
  std::string_view body(contents.data(), contents.size() - sizeof(Digest));
  if (!contents.ends_with(Digest::of(body).view())) return std::nullopt;

  CacheRecord record{.stamp = take<Digest>(body)};
  std::vector<ByteRange> reserved;
  while (!body.empty()) {
    const auto row = take<Row>(body);
    const ByteRange range{row.part, row.offset, row.size};
    if (row.kind == Row::Kind::kChunk) {
      record.chunks.push_back({range, row.digest});
    } else {
      reserved.push_back(range);
    }
  }
  record.reserved = weights::ByteRanges(std::move(reserved));
  return record;
}

void CacheRecord::save(const std::filesystem::path& model_folder) const {
  std::string bytes(stamp.view());
  for (const ByteRange& range : reserved) append_row(bytes, Row::Kind::kReserved, range, {});
  for (const Chunk& chunk : chunks) append_row(bytes, Row::Kind::kChunk, chunk.range, chunk.digest);
  bytes += Digest::of(bytes).view();
  replace_file(model_folder / kFileName, bytes, kForOwner);
}

}  // namespace shoal::worker
