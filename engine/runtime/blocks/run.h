// How each kind of body runs, written once over the back end's operations. `run` adds the body's
// result for `input`, which is normalised, to `sum`. A partner in a tensor split adds its term of
// that result, which is nothing if its portion of the body is empty.
//
// A kind that attends has `cache` too, which keeps what later tokens need and does no more.
//
// A kind with a recurrent state has `settle`, for a step whose rows will all be undone. It takes
// the logged tokens that the step settles into the slot's state, and reads no matrix.
#pragma once

#include "engine/runtime/forward.h"

namespace shoal {

void run(const Attention& attention, const Forward& forward, const HeldBlock& block, Rows input,
         Rows sum);
void cache(const Attention& attention, const Forward& forward, const HeldBlock& block, Rows input);

void run(const LatentAttention& attention, const Forward& forward, const HeldBlock& block,
         Rows input, Rows sum);
void cache(const LatentAttention& attention, const Forward& forward, const HeldBlock& block,
           Rows input);

void run(const CompressedAttention& attention, const Forward& forward, const HeldBlock& block,
         Rows input, Rows sum);
void cache(const CompressedAttention& attention, const Forward& forward, const HeldBlock& block,
           Rows input);

void run(const DeltaNet& net, const Forward& forward, const HeldBlock& block, Rows input, Rows sum);
void settle(const DeltaNet& net, const Forward& forward, const HeldBlock& block);

void run(const ChannelDeltaNet& net, const Forward& forward, const HeldBlock& block, Rows input,
         Rows sum);
void settle(const ChannelDeltaNet& net, const Forward& forward, const HeldBlock& block);

// Its input and its sum are both the residual itself, to which every partner adds the whole result.
void run(const Ngrams& ngrams, const Forward& forward, const HeldBlock& block, Rows input,
         Rows sum);

void run(const Dense& dense, const Forward& forward, const HeldBlock& block, Rows input, Rows sum);

void run(const EncoderAttention& attention, const Forward& forward, const HeldBlock& block,
         Rows input, Rows sum);
void run(const Perceptron& network, const Forward& forward, const HeldBlock& block, Rows input,
         Rows sum);

// Throws an Error if it needs experts that no reachable worker holds.
void run(const Mixture& mixture, const Forward& forward, const HeldBlock& block, Rows input,
         Rows sum);

}  // namespace shoal
