#include "coordinator/fit/activations.h"

#include <utility>

#include "proto/wire/weights/digest.h"

namespace shoal::fit {
namespace {

using weights::Digest;

Digest digest_of_rows(std::span<const float> rows) {
  return Digest::of({reinterpret_cast<const char*>(rows.data()), rows.size_bytes()});
}

}  // namespace

void ActivationLayout::add(uint64_t floats) {
  starts_.push_back(starts_.back() + floats * sizeof(float) + sizeof(Digest::bytes));
}

uint64_t ActivationLayout::bytes_of(size_t passage) const {
  return start_of(passage + 1) - start_of(passage) - sizeof(Digest::bytes);
}

ActivationWriter::ActivationWriter(const std::filesystem::path& path, ActivationLayout layout)
    : layout_(std::move(layout)), file_(path, layout_.bytes(), kForOwner) {}

void ActivationWriter::write(size_t passage, std::span<const float> rows) {
  invariant(rows.size_bytes() == layout_.bytes_of(passage), "a passage fills its place");
  const Digest digest = digest_of_rows(rows);
  file_.write(layout_.start_of(passage), std::as_bytes(rows));
  file_.write(layout_.start_of(passage) + rows.size_bytes(),
              std::as_bytes(std::span(digest.bytes)));
}

ActivationReader::ActivationReader(const std::filesystem::path& path, ActivationLayout layout)
    : layout_(std::move(layout)), file_(path, DiskFile::Mode::kRead) {}

std::vector<float> ActivationReader::read(size_t passage) const {
  const uint64_t bytes = layout_.bytes_of(passage);
  std::vector<float> rows(bytes / sizeof(float));
  Digest digest;
  file_.read(layout_.start_of(passage), {reinterpret_cast<char*>(rows.data()), bytes});
  file_.read(layout_.start_of(passage) + bytes, digest.bytes);
  if (digest != digest_of_rows(rows)) fail(file_.path().string(), " is damaged");
  return rows;
}

void ActivationReader::check_all() const {
  for (size_t passage = 0; passage < layout_.passages(); ++passage) read(passage);
}

}  // namespace shoal::fit
