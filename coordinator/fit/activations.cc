#include "coordinator/fit/activations.h"

#include <utility>

namespace shoal::fit {

ActivationWriter::ActivationWriter(const std::filesystem::path& path, ActivationLayout layout)
    : layout_(std::move(layout)), file_(path, layout_.bytes(), kForOwner) {}

void ActivationWriter::write(size_t passage, std::span<const float> rows) {
  invariant(rows.size_bytes() == layout_.bytes_of(passage), "a passage fills its place");
  file_.write(layout_.start_of(passage), std::as_bytes(rows));
}

ActivationReader::ActivationReader(const std::filesystem::path& path, ActivationLayout layout)
    : layout_(std::move(layout)), file_(path, DiskFile::Mode::kRead) {
  if (file_.size() != layout_.bytes()) fail(path.string(), " has the wrong size");
}

std::vector<float> ActivationReader::read(size_t passage) const {
  const uint64_t bytes = layout_.bytes_of(passage);
  std::vector<float> rows(bytes / sizeof(float));
  file_.read(layout_.start_of(passage), {reinterpret_cast<char*>(rows.data()), bytes});
  return rows;
}

}  // namespace shoal::fit
