// Copies between views of any strides and types.
#pragma once

#include "kernels/table.h"
#include "ops/view.h"

namespace uif::ops {

// The views have one shape and do not overlap. Equal types are copied bit for bit. Otherwise values are
// kept as nearly as possible: 8-bit views are dequantized, or quantized as ONNX defines it (divide, round
// half to even, saturate; NaN gives the lowest value). Between integer types narrower than 32 bits, only the
// zero point moves, so the values must fit.
void copy(const kernels::KernelTable& table, const View& from, const View& to);

// The same, on the thread pool when the views are large.
void parallel_copy(const View& from, const View& to);

}  // namespace uif::ops
