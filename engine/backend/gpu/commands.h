// What the host asks of a GPU. Each command is the whole argument of one kernel, so two equal
// lists of commands do the same work, and one can be replayed in place of the other.
#pragma once

#include <variant>

#include "engine/backend/gpu/commands/attention.h"
#include "engine/backend/gpu/commands/encoder.h"
#include "engine/backend/gpu/commands/experts.h"
#include "engine/backend/gpu/commands/products.h"
#include "engine/backend/gpu/commands/recurrence.h"
#include "engine/backend/gpu/commands/rows.h"
#include "engine/backend/gpu/commands/sparse_attention.h"
#include "engine/backend/gpu/commands/streams.h"
#include "engine/backend/gpu/commands/transfers.h"

namespace shoal::gpu {

using Command =
    std::variant<Copy, PackTiles, Embed, SelectOutputs, Add, Scale, Silu, Norm, LayerNorm,
                 AddSquares, NormBy, Rotate, Quantize, Product, AddStrips, MixedProduct, Route,
                 RouteByToken, GroupChoices, MixExperts, CacheTokens, RotateAndCache, Attend,
                 MergeSplits, Record, Pool, ScorePools, PickPools, AttendWithin, MergeStretches,
                 Remember, Convolve, DeltaRule, FillStreams, ReadGated, ReadBalanced, WriteStreams,
                 WeighByMatch, SummariseSpans, Shortlist, Probe, PostTerms, AwaitSums, Gelu,
                 AttendBothWays>;

}  // namespace shoal::gpu
