// The definitions of attention and its parts. See Backend for their meaning.
#pragma once

#include "engine/backend/backend.h"

namespace shoal::reference {

void attend(const Batch& batch, const AttentionConfig& config, Rows queries, Rows keys, Rows values,
            const KvCache& cache, const Buffer* sinks, Rows output);
void attend_both_ways(const Batch& batch, const AttentionConfig& config, Rows queries, Rows keys,
                      Rows values, Rows output);
void record(const Batch& batch, Rows rows, const Records& records);
void pool(const Batch& batch, const Pooling& pooling, const PoolInputs& inputs, Rows output);
void pick(const Batch& batch, const Picking& picking, Rows queries, Rows head_weights,
          const Records& keys, const Buffer& picks);
void attend_within(const Batch& batch, const AttentionConfig& config, Rows queries,
                   const Reach& reach, Rows output);

}  // namespace shoal::reference
