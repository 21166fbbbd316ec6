// Products of so few rows that reading B is the limit. Memory is fastest as a few long streams, so each
// kernel reads from places in B that are far apart.
#pragma once

#include "kernels/tile.h"

namespace uif::kernels {
namespace {

template <class V, int Rows, int Columns>
UIF_NOINLINE void dot_tile(const FewRows& d, int64_t row, int64_t column, int64_t apart) {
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
      const auto y = access.load(as<T>(b + j * apart * d.b_stride) + k);
      UIF_UNROLL
      for (int i = 0; i < Rows; ++i) sums[i][j] = V::fma(x[i], y, sums[i][j]);
    }
  });
  for_each_register<Rows, Columns>([&](int i, int j) UIF_LAMBDA {
    as<T>(d.c + (row + i) * d.c_stride)[column + j * apart] += V::sum(sums[i][j]);
  });
}

template <class V, int Columns>
UIF_INLINE void dot_columns(const FewRows& d, int64_t column, int64_t apart) {
  for (int64_t row = 0; row < d.rows;) {
    const int64_t left = d.rows - row, rows = left == 4 ? 2 : lesser<int64_t>(left, 3);
    if (rows == 3) dot_tile<V, 3, Columns>(d, row, column, apart);
    if (rows == 2) dot_tile<V, 2, Columns>(d, row, column, apart);
    if (rows == 1) dot_tile<V, 1, Columns>(d, row, column, apart);
    row += rows;
  }
}

template <class V>
void by_columns(const FewRows& d) {
  const int64_t quarter = d.columns / 4;
  for (int64_t column = 0; column < quarter; ++column) dot_columns<V, 4>(d, column, quarter);
  for (int64_t column = 4 * quarter; column < d.columns; ++column) dot_columns<V, 1>(d, column, 0);
}

// Adds Streams rows of B, `apart` apart, to each of Rows rows of C.
template <class V, int Rows, int Streams>
UIF_NOINLINE void add_rows(const FewRows& few, int64_t row, int64_t k, int64_t apart) {
  using T = typename V::Scalar;
  const FewRows d = few;
  typename V::Reg factors[Rows][Streams];
  for_each_register<Rows, Streams>([&](int i, int s) UIF_LAMBDA {
    factors[i][s] = V::broadcast(as<T>(d.a + (row + i) * d.a_stride)[k + s * apart]);
  });
  for_each_vector<V>(d.columns, [&](int64_t j, auto access) UIF_LAMBDA {
    typename V::Reg b[Streams];
    UIF_UNROLL
    for (int s = 0; s < Streams; ++s) b[s] = access.load(as<T>(d.b + (k + s * apart) * d.b_stride) + j);
    UIF_UNROLL
    for (int i = 0; i < Rows; ++i) {
      T* c = as<T>(d.c + (row + i) * d.c_stride) + j;
      auto sum = V::load(c);
      UIF_UNROLL
      for (int s = 0; s < Streams; ++s) sum = V::fma(factors[i][s], b[s], sum);
      V::store(c, sum);
    }
  });
}

// The factors, a vector of each stream and a sum fit in sixteen registers.
template <class V, int Rows, int Streams>
UIF_INLINE void add_all_rows(const FewRows& d) {
  const int64_t apart = d.depth / Streams;
  for (int64_t k = 0; k < apart; ++k) add_rows<V, Rows, Streams>(d, 0, k, apart);
  for (int64_t k = apart * Streams; k < d.depth; ++k) {
    for (int row = 0; row < Rows; ++row) add_rows<V, 1, 1>(d, row, k, 0);
  }
}

template <class V>
void by_rows(const FewRows& d) {
  static_assert(kMaxFewRows == 4);
  if (d.rows == 1) add_all_rows<V, 1, 4>(d);
  if (d.rows == 2) add_all_rows<V, 2, 4>(d);
  if (d.rows == 3) add_all_rows<V, 3, 3>(d);
  if (d.rows == 4) add_all_rows<V, 4, 3>(d);
}

}  // namespace
}  // namespace uif::kernels
