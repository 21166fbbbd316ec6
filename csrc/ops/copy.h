// Copies between views of any strides and types.
#pragma once

#include <initializer_list>

#include "kernels/table.h"
#include "ops/view.h"

namespace uif::ops {

// The views have one shape and do not overlap. Equal types are copied bit for bit. Between integer types
// narrower than 32 bits only the zero point moves, so the values must fit. Everything else goes through
// float32: 8-bit views are dequantized, or quantized as ONNX defines it (divide, round half to even,
// saturate; NaN gives the lowest value).
void copy(const kernels::KernelTable& table, const View& from, const View& to);

// The same, on the thread pool when the views are large.
void parallel_copy(const View& from, const View& to);

// The same, for any axes (eight at most).
struct CopySide {
  byte* data;
  DType type;
  Quantization quantization{};
};
struct CopyAxis {
  int64_t size, from_stride, to_stride;
};
void copy(const kernels::KernelTable& table, const CopySide& from, const CopySide& to,
          std::initializer_list<CopyAxis> axes);

}  // namespace uif::ops
