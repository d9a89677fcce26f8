#include "engine/backend/gpu/scratchpad.h"

namespace shoal::gpu {

void Scratchpad::reserve(uint64_t bytes) {
  if (bytes <= whole_.room()) return;
  whole_ = {};
  drop_copy();
  memory_.reset();
  const uint64_t room = round_up(bytes, Workspace::kAlignment);
  memory_ = queue_.allocate(room);
  rest_ = whole_ = {memory_->as<std::byte>(), room};
}

InputGroup* Scratchpad::keep_copy_of(Rows rows) {
  drop_copy();
  const uint64_t groups = uint64_t{rows.count} * rows.width / InputGroup::kValues;
  // The workspace has room for four times the copy of any product's input. So rows whose copy
  // would take more than a quarter are no product's input, and need none.
  const bool fits = groups * sizeof(InputGroup) <= whole_.room() / 4;
  if (rows.width % InputGroup::kValues != 0 || !fits) return nullptr;
  copied_ = rows;
  return copy_ = rest_.take<InputGroup>(groups);
}

InputGroup* Scratchpad::copy_of(Rows rows) const {
  const bool is_copied =
      rows.buffer == copied_.buffer && rows.width == copied_.width && rows.count <= copied_.count;
  return is_copied ? copy_ : nullptr;
}

void Scratchpad::drop_copy() {
  rest_ = whole_;
  copied_ = {};
  copy_ = nullptr;
}

void Scratchpad::drop_copy_of(const Buffer& written) {
  if (&written == copied_.buffer) drop_copy();
}

}  // namespace shoal::gpu
