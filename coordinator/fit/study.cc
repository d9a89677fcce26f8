#include "coordinator/fit/study.h"

#include <utility>

#include "proto/wire/weights/digest.h"

namespace shoal::fit {
namespace {

// GGUF limits a tensor's name, so these are short.
constexpr std::string_view kErrorsEnding = ".errors";
constexpr std::string_view kCoarseEnding = ".coarse";
constexpr const char* kAllCoarse = "all_coarse";
constexpr const char* kPruned = "pruned";  // a count and its divergence in each row
constexpr const char* kHeldOut = "held_out";
constexpr const char* kDigestKey = "shoal.digest";

std::string digest_of(const hub::FloatArrays& arrays) {
  std::string parts;
  for (const auto& [name, array] : arrays) {
    if (array.values.empty()) continue;
    const std::string_view bytes(reinterpret_cast<const char*>(array.values.data()),
                                 sizeof(float) * array.values.size());
    parts += concat(name, ' ', array.columns, ' ', weights::Digest::of(bytes).hex());
  }
  return weights::Digest::of(parts).hex();
}

}  // namespace

void Study::save(const std::filesystem::path& path) const {
  hub::FloatArrays arrays = importance.arrays();
  for (const auto& [name, each] : errors) arrays[concat(name, kErrorsEnding)] = {each.size(), each};
  for (const auto& [name, nats] : when_coarse) {
    arrays[concat(name, kCoarseEnding)] = {1, {static_cast<float>(nats)}};
  }
  arrays[kAllCoarse] = {1, {static_cast<float>(when_all_coarse)}};
  hub::FloatArray& pruned = arrays[kPruned] = {2};
  for (const auto& [kept, nats] : when_pruned) {
    pruned.values.insert(pruned.values.end(), {static_cast<float>(kept), static_cast<float>(nats)});
  }
  arrays[kHeldOut] = {held_out_states.size(), held_out_states};
  gguf::Writer out;
  out.add_key(kDigestKey, digest_of(arrays));
  hub::add_arrays(arrays, out);
  out.write(path, 1, [](uint64_t, uint64_t) {}, kForOwner);
}

void Study::load(const std::filesystem::path& path) {
  const gguf::File file(path);
  hub::FloatArrays arrays = hub::arrays_of(file);
  if (file.metadata().get<std::string_view>(kDigestKey) != digest_of(arrays)) {
    fail(path.string(), " is damaged");
  }
  for (const auto& [name, array] : arrays) {
    const std::string tensor = name.substr(0, name.rfind('.'));
    if (name.ends_with(kErrorsEnding)) errors[tensor] = array.values;
    if (name.ends_with(kCoarseEnding)) when_coarse[tensor] = array.values.front();
  }
  when_all_coarse += arrays.at(kAllCoarse).values.front();
  const hub::FloatArray& pruned = arrays[kPruned];
  for (uint64_t row = 0; row < pruned.rows(); ++row) {
    when_pruned[static_cast<uint32_t>(pruned.row(row)[0])] = pruned.row(row)[1];
  }
  if (arrays.contains(kHeldOut)) held_out_states = std::move(arrays[kHeldOut].values);
  importance.add(std::move(arrays));
}

}  // namespace shoal::fit
