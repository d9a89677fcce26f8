#include "engine/model/tensor_slice.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/base/error.h"

namespace shoal {
namespace {

uint32_t length_of(const Runs& runs) {
  uint32_t length = 0;
  for (const Range run : runs) length += run.size();
  return length;
}

// `wanted` counts places along `stored`, as if its runs were laid end to end.
Runs select_runs(const Runs& stored, const Runs& wanted) {
  Runs selected;
  for (const Range places : wanted) {
    uint32_t passed = 0;
    for (const Range run : stored) {
      const uint32_t first = std::max(places.first, passed);
      const uint32_t end = std::min(places.end, passed + run.size());
      if (first < end) append_runs(selected, runs_of({first - passed, end - passed}, 1, run.first));
      passed += run.size();
    }
  }
  return selected;
}

Pick pick_of(const TensorSlice& slice) {
  return slice.pick ? *slice.pick : Pick{slice.columns, {{0, slice.rows}}, {{0, slice.columns}}};
}

void set_pick(TensorSlice& slice, Pick pick) {
  slice.rows = length_of(pick.rows);
  slice.columns = length_of(pick.columns);
  slice.pick = std::make_shared<const Pick>(std::move(pick));
}

}  // namespace

Runs runs_of(Range items, uint32_t size, uint32_t offset) {
  if (items.empty()) return {};
  return {{offset + items.first * size, offset + items.end * size}};
}

void append_runs(Runs& runs, const Runs& more) {
  for (const Range run : more) {
    if (!runs.empty() && runs.back().end == run.first) {
      runs.back().end = run.end;
    } else {
      runs.push_back(run);
    }
  }
}

std::vector<TensorSlice> TensorSlice::stored_rows() const {
  if (!pick) return {*this};
  const TensorSlice stored{type, rows, pick->stored_columns, part, offset};
  std::vector<TensorSlice> runs;
  for (const Range run : pick->rows) runs.push_back(stored.take_rows(run.first, run.size()));
  return runs;
}

uint32_t TensorSlice::column_grain(uint32_t item_size) const {
  const uint32_t block = type_info(type).block_values;
  return block / std::gcd(block, item_size);
}

void keep_rows(TensorSlice& slice, const Runs& runs) {
  if (!slice || runs.empty()) {
    slice = {};
  } else if (runs.size() == 1 && !slice.pick) {
    slice = slice.take_rows(runs[0].first, runs[0].size());
  } else {
    Pick pick = pick_of(slice);
    pick.rows = select_runs(pick.rows, runs);
    set_pick(slice, std::move(pick));
  }
}

void keep_columns(TensorSlice& slice, const Runs& runs) {
  if (!slice || runs.empty()) {
    slice = {};
    return;
  }
  const uint32_t block = type_info(slice.type).block_values;
  for (const Range run : runs) {
    if (run.first % block == 0 && run.end % block == 0) continue;
    fail("columns ", run.first, " to ", run.end, " divide a block of ", type_info(slice.type).name);
  }
  Pick pick = pick_of(slice);
  pick.columns = select_runs(pick.columns, runs);
  set_pick(slice, std::move(pick));
}

void keep_values(TensorSlice& vector, const Runs& runs) {
  vector.rows == 1 ? keep_columns(vector, runs) : keep_rows(vector, runs);
}

}  // namespace shoal
