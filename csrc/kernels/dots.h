// Products of few rows with a matrix whose columns are contiguous, which packing would only slow down.
#pragma once

#include "kernels/tile.h"

namespace uif::kernels {
namespace {

template <class V, int Rows, int Columns>
UIF_NOINLINE void dot_tile(const Dots& d, int64_t row, int64_t column) {
  using T = typename V::Scalar;
  const byte* a = d.a + row * d.a_stride;
  const byte* b = d.b + column * d.b_stride;
  typename V::Reg sums[Rows][Columns];
  for_each_register<Rows, Columns>([&](int i, int j) UIF_LAMBDA { sums[i][j] = V::zero(); });
  for_each_vector<V>(d.depth, [&](int64_t k, auto access) UIF_LAMBDA {
    typename V::Reg x[Rows];
    UIF_UNROLL
    for (int i = 0; i < Rows; ++i) x[i] = access.load(as<T>(a + i * d.a_stride) + k);
    UIF_UNROLL
    for (int j = 0; j < Columns; ++j) {
      const auto y = access.load(as<T>(b + j * d.b_stride) + k);
      UIF_UNROLL
      for (int i = 0; i < Rows; ++i) sums[i][j] = V::fma(x[i], y, sums[i][j]);
    }
  });
  for_each_register<Rows, Columns>([&](int i, int j) UIF_LAMBDA {
    as<T>(d.c + (row + i) * d.c_stride)[column + j] += V::sum(sums[i][j]);
  });
}

template <class V, int Columns>
UIF_INLINE void dot_columns(const Dots& d, int64_t column) {
  for (int64_t row = 0; row < d.rows;) {
    const int64_t left = d.rows - row, rows = left == 4 ? 2 : lesser<int64_t>(left, 3);
    if (rows == 3) dot_tile<V, 3, Columns>(d, row, column);
    if (rows == 2) dot_tile<V, 2, Columns>(d, row, column);
    if (rows == 1) dot_tile<V, 1, Columns>(d, row, column);
    row += rows;
  }
}

template <class V>
void dots(const Dots& d) {
  int64_t column = 0;
  if (d.rows == 1) {
    for (; column + 8 <= d.columns; column += 8) dot_tile<V, 1, 8>(d, 0, column);
  }
  for (; column + 4 <= d.columns; column += 4) dot_columns<V, 4>(d, column);
  for (; column < d.columns; ++column) dot_columns<V, 1>(d, column);
}

}  // namespace
}  // namespace uif::kernels
