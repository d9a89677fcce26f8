// The engine's plain types, to and from their messages. Reading checks no ranges: that takes the
// model, and is the job of the engine's `validate` functions.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "engine/model/share.h"
#include "engine/ops/batch.h"
#include "engine/ops/device_speed.h"
#include "engine/sampling/sampler.h"
#include "shoal/v1/cluster.pb.h"

namespace shoal {

// Rises when nodes of two releases can no longer work together.
inline constexpr uint32_t kProtocolVersion = 9;

template <typename T>
std::span<const T> span_of(const google::protobuf::RepeatedField<T>& field) {
  return {field.data(), static_cast<size_t>(field.size())};
}

// Adds values that the caller must write.
template <typename T>
std::span<T> extend(google::protobuf::RepeatedField<T>& field, size_t count) {
  field.Reserve(field.size() + static_cast<int>(count));
  return {field.AddNAlreadyReserved(static_cast<int>(count)), count};
}

// With one copy, where protobuf's own `Add` and GCC 12's `ranges::copy` go value by value.
template <typename T>
void append(google::protobuf::RepeatedField<T>& field, std::span<const T> values) {
  std::copy_n(values.data(), values.size(), extend(field, values.size()).data());
}

v1::DeviceSpeed to_wire(const DeviceSpeed& speed);
v1::Portion to_wire(const Portion& portion);
v1::RopeOverrides to_wire(const RopeOverrides& rope);
v1::Share to_wire(const Share& share);
v1::Capacity to_wire(const Capacity& capacity);
v1::Step to_wire(uint64_t number, const Batch& batch, std::span<const SampleRequest> samples);
v1::Sample to_wire(const Sample& sample);

DeviceSpeed from_wire(const v1::DeviceSpeed& speed);
Portion from_wire(const v1::Portion& portion);
// Throws an Error for a scaling that this release does not know.
RopeOverrides from_wire(const v1::RopeOverrides& rope);
Share from_wire(const v1::Share& share);
// Throws an Error for a cache type that this release does not know.
Capacity from_wire(const v1::Capacity& capacity);
// Throws an Error for a command that this release does not know.
Batch from_wire(const v1::Step& step);
// Throws an Error for a malformed mask or list of biases.
SampleRequest from_wire(const v1::SampleRequest& request);
Sample from_wire(const v1::Sample& sample);

}  // namespace shoal
