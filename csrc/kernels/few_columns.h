// Small products with less than a vector of columns, many in a call: setting up the micro-kernel's tiles
// would take longer than the sums. Those are in the same order as the micro-kernel's.
#pragma once

#include "kernels/tile.h"

namespace uif::kernels {
namespace {

template <class V, int Rows>
UIF_INLINE void multiply_rows_in_lanes(const Strip& s, const byte*& a, const byte* b, byte*& c,
                                       int64_t& rows) {
  using T = typename V::Scalar;
  for (; rows >= Rows; rows -= Rows, a += Rows * s.a_stride, c += Rows * s.c_stride) {
    typename V::Reg sums[Rows];
    UIF_UNROLL
    for (int i = 0; i < Rows; ++i) sums[i] = V::zero();
    UIF_NO_UNROLL
    for (int64_t k = 0; k < s.steps; ++k) {
      const auto weights = V::load_first(as<T>(b + k * s.b_stride), s.columns);
      UIF_UNROLL
      for (int i = 0; i < Rows; ++i)
        sums[i] = V::fma(V::broadcast(as<T>(a + i * s.a_stride)[k]), weights, sums[i]);
    }
    UIF_UNROLL
    for (int i = 0; i < Rows; ++i) V::store_first(as<T>(c + i * s.c_stride), sums[i], s.columns);
  }
}

template <class V>
void multiply_few_columns(const Strip& strip) {
  const Strip s = strip;
  for (int64_t repeat = 0; repeat < s.repeats; ++repeat) {
    const byte *a = s.a + repeat * s.a_repeat_stride, *b = s.b + repeat * s.b_repeat_stride;
    byte* c = s.c + repeat * s.c_repeat_stride;
    int64_t rows = s.rows;
    multiply_rows_in_lanes<V, 8>(s, a, b, c, rows);
    multiply_rows_in_lanes<V, 4>(s, a, b, c, rows);
    multiply_rows_in_lanes<V, 3>(s, a, b, c, rows);
    multiply_rows_in_lanes<V, 2>(s, a, b, c, rows);
    multiply_rows_in_lanes<V, 1>(s, a, b, c, rows);
  }
}

}  // namespace
}  // namespace uif::kernels
