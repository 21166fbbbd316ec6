// Small, plain products, alone or in batches. Each is a call or two of a kernel on the operands as they lie,
// and planning it would take as long.
#pragma once

#include "kernels/table.h"
#include "ops/matmul.h"
#include "ops/tuning.h"

namespace uif::ops {

inline bool is_small(const Matmul& call) { return call.m <= 64 && call.k <= 64 && call.n <= 64; }

inline bool has_small_shape(const Matmul& call, const kernels::Engine& engine) {
  return is_small(call) || (call.m <= 128 && call.k <= 128 && call.n <= 128 && call.n >= engine.lanes &&
                            call.k * call.n * size_of(engine.sum) <= kOrder.in_place_bytes);
}

// Returns false, with nothing done, unless the call is one of those.
bool multiply_small(const kernels::KernelTable& table, const Matmul& call);

}  // namespace uif::ops
