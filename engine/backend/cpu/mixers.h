// The operations that mix a sequence's tokens, shared out among threads. See Backend for their
// meaning.
#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/cpu/context.h"

namespace shoal::cpu {

void attend(Context context, const Batch& batch, const AttentionConfig& config, Rows queries,
            Rows keys, Rows values, const KvCache& cache, const Buffer* sinks, Rows output);

void attend_both_ways(Context context, const Batch& batch, const AttentionConfig& config,
                      Rows queries, Rows keys, Rows values, Rows output);
void record(Context context, const Batch& batch, Rows rows, const Records& records);
void pool(Context context, const Batch& batch, const Pooling& pooling, const PoolInputs& inputs,
          Rows output);
void pick(Context context, const Batch& batch, const Picking& picking, Rows queries,
          Rows head_weights, const Records& keys, const Buffer& picks);
void attend_within(Context context, const Batch& batch, const AttentionConfig& config, Rows queries,
                   const Reach& reach, Rows output);

void convolve(Context context, const Batch& batch, Rows input, const Convolution& convolution,
              Rows output);

void delta_rule(Context context, const Batch& batch, const DeltaNetConfig& config,
                const DeltaRuleInputs& inputs, const RecurrentCache& cache, Rows output);

}  // namespace shoal::cpu
