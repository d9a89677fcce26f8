#include "engine/gguf/file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <iomanip>

#include "engine/base/error.h"
#include "engine/base/numbers.h"

namespace shoal::gguf {
namespace {

constexpr std::string_view kSplitSuffix = "-00001-of-00003.gguf";
constexpr int kDigits = 5;

// Zero unless `digits` is a number.
unsigned parse_part_number(std::string_view digits) {
  unsigned number = 0;
  const char* end = digits.data() + digits.size();
  return std::from_chars(digits.data(), end, number).ptr == end ? number : 0;
}

// The metadata's strings are views of the mapping, and are used for as long as the model is served.
// So that no write to the file can change them, nor a truncation take them away, the header's pages
// are replaced by a copy. It is mapped as shared because such pages survive `MappedFile::release`.
void detach_header(const MappedFile& mapping, uint64_t header_size) {
  const std::span<const std::byte> file = mapping.bytes();
  const size_t size = std::min<uint64_t>(
      round_up(header_size, static_cast<uint64_t>(sysconf(_SC_PAGESIZE))), file.size());
  const std::vector<std::byte> copy(file.data(), file.data() + size);
  auto* const start = const_cast<std::byte*>(file.data());
  constexpr int kFlags = MAP_FIXED | MAP_SHARED | MAP_ANONYMOUS;
  if (mmap(start, size, PROT_READ | PROT_WRITE, kFlags, -1, 0) == MAP_FAILED) {
    fail_with_errno("cannot keep its header in memory");
  }
  std::ranges::copy(copy, start);
}

}  // namespace

std::vector<std::filesystem::path> part_paths(const std::filesystem::path& path) {
  const std::string name = path.string();
  if (name.size() < kSplitSuffix.size() || !name.ends_with(".gguf")) return {path};
  const std::string_view stem = std::string_view(name).substr(0, name.size() - kSplitSuffix.size());
  const std::string_view suffix = std::string_view(name).substr(stem.size());
  const std::string_view total = suffix.substr(1 + kDigits);  // "-of-00003.gguf"
  const unsigned number = parse_part_number(suffix.substr(1, kDigits));
  const unsigned count = parse_part_number(total.substr(4, kDigits));
  if (suffix[0] != '-' || !total.starts_with("-of-") || number == 0 || number > count) {
    return {path};
  }
  std::vector<std::filesystem::path> paths;
  for (unsigned part = 1; part <= count; ++part) {
    paths.emplace_back(concat(stem, '-', std::setfill('0'), std::setw(kDigits), part, total));
  }
  return paths;
}

File::File(const std::filesystem::path& path) {
  const std::vector<std::filesystem::path> paths = part_paths(path);
  for (const std::filesystem::path& part : paths) {
    std::error_code ignored;
    if (paths.size() > 1 && !std::filesystem::exists(part, ignored)) {
      fail(part.string(), " is missing; this model needs all of its ", paths.size(),
           " parts in one folder");
    }
  }
  for (const std::filesystem::path& part : paths) add_part(part);

  const auto part_count = metadata_.get_or<int64_t>("split.count", 1);
  if (part_count > 1 && part_count != std::ssize(paths)) {
    fail(path.string(), " is one of ", part_count, " parts, but its name does not say so; ",
         "the parts must keep names like NAME", kSplitSuffix);
  }
  const auto tensor_count = metadata_.get_or<int64_t>("split.tensors.count", std::ssize(tensors_));
  if (tensor_count != std::ssize(tensors_)) {
    fail(path.string(), ": the parts hold ", tensors_.size(), " tensors where the first promises ",
         tensor_count, "; they may come from different uploads");
  }
}

void File::add_part(const std::filesystem::path& path) {
  MappedFile mapping(path);
  const auto number = static_cast<uint32_t>(parts_.size());
  try {
    Header header = parse_header(mapping.bytes());
    const auto claimed = header.metadata.get_or<int64_t>("split.no", number);
    if (claimed != number) {
      fail("it holds part ", static_cast<uint64_t>(claimed) + 1, " of a split model, not part ",
           number + 1);
    }
    for (TensorInfo& tensor : header.tensors) {
      if (!index_by_name_.emplace(tensor.name, tensors_.size()).second) {
        fail("the tensor ", tensor.name, " appears twice");
      }
      tensor.part = number;
      tensors_.push_back(std::move(tensor));
    }
    detach_header(mapping, header.data_offset);
    if (number == 0) metadata_ = std::move(header.metadata);
    parts_.push_back({std::move(mapping), header.data_offset});
  } catch (const Error& error) {
    fail(path.string(), ": ", error.what());
  }
}

const TensorInfo* File::find(std::string_view name) const {
  const auto entry = index_by_name_.find(name);
  return entry == index_by_name_.end() ? nullptr : &tensors_[entry->second];
}

}  // namespace shoal::gguf
