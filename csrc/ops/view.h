// Strided views of other people's memory. Strides are in bytes and may be zero or negative; elements are
// naturally aligned and in the machine's byte order. A null `data` means that an optional operand is absent.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/types.h"
#include "ops/arithmetic.h"

namespace uif::ops {

using std::byte;

constexpr int kRank = 5;
using Shape = std::array<int64_t, kRank>;
using Spatial = std::array<int64_t, 3>;  // depth, height, width

// Images are always (batch, depth, height, width, channels), with size 1 on the axes that they lack.
// A layout is only a choice of strides.
enum Axis { kBatch, kDepth, kHeight, kWidth, kChannel };

struct View {
  byte* data = nullptr;
  DType type = DType::f32;
  Shape shape{}, strides{};
  Quantization quantization{};  // of 8-bit types

  int64_t pixels() const { return shape[0] * shape[1] * shape[2] * shape[3]; }
  int64_t size() const { return pixels() * shape[kChannel]; }
  int64_t bytes() const { return size() * size_of(type); }

  // An absent view stays absent.
  View slice(int axis, int64_t begin, int64_t count) const {
    View part = *this;
    if (data) part.data += begin * strides[axis];
    part.shape[axis] = count;
    return part;
  }

  // Every `step`-th element of an axis, from `first` on.
  View sieved(int axis, int64_t first, int64_t step) const {
    first = std::min(first, shape[axis]);
    View part = slice(axis, first, step == 1 ? shape[axis] - first : divide_up(shape[axis] - first, step));
    if (part.shape[axis] > 1) part.strides[axis] *= step;
    return part;
  }

  bool has_dense_channels() const { return shape[kChannel] == 1 || strides[kChannel] == size_of(type); }

  // Whether the pixels on the axes from `first` on are evenly spaced, and if so how far apart.
  bool has_even_pixels(int64_t& stride, int first = kBatch) const {
    int64_t count = 1;
    stride = strides[kWidth];
    for (int axis = kWidth; axis >= first; --axis) {
      if (shape[axis] == 1) continue;
      if (count == 1) stride = strides[axis];
      if (strides[axis] != stride * count) return false;
      count *= shape[axis];
    }
    return true;
  }
};

struct Matrix {
  byte* data = nullptr;
  DType type = DType::f32;
  int64_t row_stride = 0, column_stride = 0;
  Quantization quantization{};  // of 8-bit types
};

struct Vector {
  const byte* data = nullptr;
  DType type = DType::f32;
  int64_t stride = 0;
};

// How 8-bit weights are quantized: one entry for each output channel, or null for 1 and 0.
struct ChannelQuantization {
  const float* scales = nullptr;
  const std::int32_t* zero_points = nullptr;
};

inline View dense_view(byte* data, DType type, const Shape& shape) {
  View view{data, type, shape};
  int64_t stride = size_of(type);
  for (int axis = kRank - 1; axis >= 0; --axis) {
    view.strides[axis] = stride;
    stride *= shape[axis];
  }
  return view;
}

}  // namespace uif::ops
