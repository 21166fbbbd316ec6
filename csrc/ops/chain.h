// Runs a few float32 layers together, over strips of rows that stay in the cache. Scratch memory
// holds at least a kernel's height of whole rows. With enough rows each thread keeps to its own, so none of
// that data changes cores.
#pragma once

#include "ops/layer.h"

namespace uif::ops {

constexpr int kMaxLinks = 3;

// One forward layer, and its call on whole 2-D images. Only the first call's `x` has data, and only the last
// one's `residual` and `out`, which must not overlap that `x`.
struct Link {
  const Layer* layer;
  LayerCall call;
  int64_t stride, extent;  // of the kernel, on the height
  int64_t terms;           // in each sum
};

// The bits of the result depend neither on `strip_bytes`, a thread's room for the images between the layers,
// nor on the thread count. Returns how the time of one thread was spent: nanoseconds, by link.
std::array<int64_t, kMaxLinks> run_chain(const Link* links, int count, int64_t strip_bytes);

}  // namespace uif::ops
