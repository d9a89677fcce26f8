// How each kind of body runs, written once over the back end's operations. `run` adds the body's
// result for `input`, which is normalised, to `sum`. A partner in a tensor split adds its term of
// that result, which is nothing if its portion of the body is empty.
//
// `settle` is for a step whose rows will all be undone. It takes the logged tokens that the step
// settles into the slot's state, if the body has one, and reads no matrix.
#pragma once

#include "engine/runtime/forward.h"

namespace shoal {

void run(const Attention& attention, const Forward& forward, const HeldBlock& block, Rows input,
         Rows sum);
// Caches the keys and values, and does no more.
void cache(const Attention& attention, const Forward& forward, const HeldBlock& block, Rows input);
inline void settle(const Attention& /*body*/, const Forward& /*forward*/,
                   const HeldBlock& /*block*/) {}

void run(const DeltaNet& net, const Forward& forward, const HeldBlock& block, Rows input, Rows sum);
void settle(const DeltaNet& net, const Forward& forward, const HeldBlock& block);

void run(const Dense& dense, const Forward& forward, const HeldBlock& block, Rows input, Rows sum);
inline void settle(const Dense& /*body*/, const Forward& /*forward*/, const HeldBlock& /*block*/) {}

// Throws an Error if it needs experts that no reachable worker holds.
void run(const Mixture& mixture, const Forward& forward, const HeldBlock& block, Rows input,
         Rows sum);
inline void settle(const Mixture& /*body*/, const Forward& /*forward*/,
                   const HeldBlock& /*block*/) {}

}  // namespace shoal
