// Byte ranges on the wire.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "proto/wire/weights/byte_ranges.h"
#include "shoal/v1/weights.pb.h"

namespace shoal::weights {

using RangeMessages = google::protobuf::RepeatedPtrField<v1::WeightRange>;

inline RangeMessages to_messages(const ByteRanges& ranges) {
  RangeMessages messages;
  for (const ByteRange& range : ranges) {
    v1::WeightRange& message = *messages.Add();
    message.set_part(range.part);
    message.set_offset(range.offset);
    message.set_size(range.size);
  }
  return messages;
}

// Throws unless every range lies inside its part.
inline ByteRanges from_messages(const RangeMessages& messages,
                                std::span<const uint64_t> part_sizes) {
  std::vector<ByteRange> ranges;
  for (const v1::WeightRange& range : messages) {
    if (range.part() >= part_sizes.size() || range.offset() > part_sizes[range.part()] ||
        range.size() > part_sizes[range.part()] - range.offset()) {
      fail("the ", range.size(), " bytes at ", range.offset(), " of part ", range.part(),
           " lie outside the model");
    }
    ranges.push_back({range.part(), range.offset(), range.size()});
  }
  return ByteRanges(std::move(ranges));
}

}  // namespace shoal::weights
