// The micro-kernel behind every matrix product and dense convolution.
#pragma once

#include "kernels/common.h"

namespace uif::kernels {
namespace {

// A grid of equal tiles in a strip.
struct TileGrid {
  int64_t row, column, down, across;
  const byte* a;
  const byte* b;
  byte* c;
  int64_t c_stride;
  const byte* residual;
  int64_t residual_stride;
};

// Each tile prefetches a stretch of memory as it goes, `step` bytes at a time. The stretch moves on with
// each tile down, and with each of the first `moves` tiles across.
struct Prefetch {
  const byte* start;
  int64_t step, down, across, moves;
};

// Calls body(row, vector) for each register of a tile.
template <int Rows, int Width, class Body>
UIF_INLINE void for_each_register(Body body) {
  UIF_UNROLL
  for (int i = 0; i < Rows; ++i) {
    UIF_UNROLL
    for (int v = 0; v < Width; ++v) body(i, v);
  }
}

// The same, with each register's place in a matrix.
template <class V, int Rows, int Width, class Byte, class Body>
UIF_INLINE void for_each_place(Byte* row, int64_t stride, Body body) {
  UIF_UNROLL
  for (int i = 0; i < Rows; ++i) {
    UIF_OPAQUE(row);
    UIF_UNROLL
    for (int v = 0; v < Width; ++v) body(i, v, as<typename V::Scalar>(row) + v * V::kLanes);
    row += stride;
  }
}

template <class V, int Rows, int Width>
UIF_INLINE void apply_epilogue(typename V::Reg (&x)[Rows][Width], const Epilogue& e, int64_t column_offset,
                               const byte* residual, int64_t residual_stride) {
  using T = typename V::Scalar;
  const auto of_column = [&](const byte* array, int v)
                             UIF_LAMBDA { return V::load(as<T>(array + column_offset) + v * V::kLanes); };
  if (e.scale) {
    UIF_UNROLL
    for (int v = 0; v < Width; ++v) {
      const auto scale = of_column(e.scale, v), bias = e.bias ? of_column(e.bias, v) : V::broadcast(T(-0.0));
      UIF_UNROLL
      for (int i = 0; i < Rows; ++i) x[i][v] = V::fma(x[i][v], scale, bias);
    }
  } else if (e.bias) {
    for_each_register<Rows, Width>([&](int i, int v)
                                       UIF_LAMBDA { x[i][v] = V::add(x[i][v], of_column(e.bias, v)); });
  }
  if (e.residual) {
    const auto factor = V::broadcast(static_cast<T>(e.residual_scale));
    for_each_place<V, Rows, Width>(residual, residual_stride, [&](int i, int v, const T* p) UIF_LAMBDA {
      x[i][v] = V::fma(V::load(p), factor, x[i][v]);
    });
  }
  if (e.has_low) {
    const auto low = V::broadcast(static_cast<T>(e.low));
    for_each_register<Rows, Width>([&](int i, int v) UIF_LAMBDA { x[i][v] = V::max(low, x[i][v]); });
  }
  if (e.has_high) {
    const auto high = V::broadcast(static_cast<T>(e.high));
    for_each_register<Rows, Width>([&](int i, int v) UIF_LAMBDA { x[i][v] = V::min(high, x[i][v]); });
  }
}

constexpr int kUnroll = 4;

// A short tile can fetch a whole panel as it goes; tall ones have loads to spare for half of one.
constexpr int prefetches_per_unroll(int rows) { return rows <= 4 ? kUnroll : kUnroll / 2; }

// A tile is Rows high and spans Panels panels of Vectors vectors, so that even one row keeps enough sums in
// flight.
template <class P, class Stored, int Rows, int Vectors, int Panels>
UIF_NOINLINE void multiply_tiles(const Strip& s, const TileGrid& t, const Prefetch& ahead) {
  using Sums = typename P::Sums;
  using Results = typename P::Results;
  using Sum = typename Sums::Scalar;
  constexpr int kWidth = Vectors * Panels;
  constexpr int64_t kAStep = P::kGroup * sizeof(typename P::A);
  constexpr int64_t kBVector = Sums::kLanes * P::kGroup * sizeof(Stored);
  constexpr int64_t kTileBytes = kWidth * Sums::kLanes * sizeof(Sum);
  constexpr int kStepsAPrefetch = kUnroll / prefetches_per_unroll(Rows);
  const int64_t b_stride = s.b_stride, panel_stride = s.panel_stride, prefetch_step = ahead.step;
  const int64_t run_bytes = s.steps * kAStep;

  for (int64_t down = 0; down < t.down; ++down) {
    const int64_t row = t.row + down * Rows;
    const byte* a[Rows];
    if (s.row_offsets) {
      UIF_UNROLL
      for (int i = 0; i < Rows; ++i) a[i] = t.a + s.row_offsets[row + i];
    } else {
      a[0] = t.a + row * s.a_stride;
      UIF_UNROLL
      for (int i = 1; i < Rows; ++i) {
        a[i] = a[i - 1] + s.a_stride;
        UIF_OPAQUE(a[i]);
      }
    }
    UIF_UNROLL
    for (int i = 0; i < Rows; ++i) UIF_OPAQUE(a[i]);

    for (int64_t tile = 0; tile < t.across; ++tile) {
      const int64_t offset = tile * kTileBytes, column_offset = t.column * int64_t{sizeof(Sum)} + offset;
      byte* const c = t.c + down * Rows * t.c_stride + offset;
      const byte* b = t.b + tile * Panels * panel_stride;
      const byte* prefetch =
          ahead.start + down * ahead.down + lesser(tile * Panels, ahead.moves) * ahead.across;
      if (s.far_sums) {
        const byte* sums = s.partial ? s.partial + row * s.partial_stride + column_offset : c;
        UIF_UNROLL
        for (int i = 0; i < Rows; ++i) {
          UIF_UNROLL
          for (int line = 0; line < kTileBytes; line += 64) UIF_PREFETCH(sums + line);
          sums += s.partial ? s.partial_stride : t.c_stride;
        }
      }
      typename Sums::Reg sums[Rows][kWidth];
      for_each_register<Rows, kWidth>([&](int i, int v) UIF_LAMBDA { sums[i][v] = Sums::zero(); });

      const auto step = [&](int64_t k) UIF_LAMBDA {
        const auto load_b = [&](int v) UIF_LAMBDA {
          return P::load(as<Stored>(b + v / Vectors * panel_stride + v % Vectors * kBVector));
        };
        // Whichever operand is the smaller stays in registers.
        if constexpr (Rows < kWidth) {
          typename P::Operand column[Rows];
          UIF_UNROLL
          for (int i = 0; i < Rows; ++i) column[i] = P::broadcast(a[i] + k);
          UIF_UNROLL
          for (int v = 0; v < kWidth; ++v) {
            const auto weights = load_b(v);
            UIF_UNROLL
            for (int i = 0; i < Rows; ++i) sums[i][v] = P::multiply_add(column[i], weights, sums[i][v]);
          }
        } else {
          typename P::Operand weights[kWidth];
          UIF_UNROLL
          for (int v = 0; v < kWidth; ++v) weights[v] = load_b(v);
          UIF_UNROLL
          for (int i = 0; i < Rows; ++i) {
            const auto x = P::broadcast(a[i] + k);
            UIF_UNROLL
            for (int v = 0; v < kWidth; ++v) sums[i][v] = P::multiply_add(x, weights[v], sums[i][v]);
          }
        }
        b += b_stride;
        UIF_OPAQUE(b);
      };

      const int64_t* tap = s.tap_offsets;
      const int64_t* const taps_end = tap + s.taps;
      do {
        int64_t k = *tap;
        const int64_t end = k + run_bytes;
        UIF_NO_UNROLL
        for (const int64_t last = end - kUnroll * kAStep; k <= last; k += kUnroll * kAStep) {
          UIF_OPAQUE(k);
          UIF_UNROLL
          for (int u = 0; u < kUnroll; ++u) {
            step(k + u * kAStep);
            if (u % kStepsAPrefetch != 0) continue;
            UIF_UNROLL
            for (int panel = 0; panel < Panels; ++panel) {
              UIF_UNROLL
              for (int line = 0; line < Vectors * kBVector; line += 64)
                UIF_PREFETCH(prefetch + panel * panel_stride + line);
            }
            prefetch += prefetch_step;
            UIF_OPAQUE(prefetch);
          }
        }
        UIF_NO_UNROLL
        for (; k < end; k += kAStep) {
          UIF_OPAQUE(k);
          step(k);
        }
      } while (++tap != taps_end);

      if (s.partial) {
        for_each_place<Sums, Rows, kWidth>(s.partial + row * s.partial_stride + column_offset,
                                           s.partial_stride, [&](int i, int v, const Sum* p) UIF_LAMBDA {
                                             sums[i][v] = Sums::add(sums[i][v], Sums::load(p));
                                           });
      }
      if (!s.epilogue) {
        for_each_place<Sums, Rows, kWidth>(
            c, t.c_stride, [&](int i, int v, Sum* p) UIF_LAMBDA { Sums::store(p, sums[i][v]); });
        continue;
      }
      typename Results::Reg results[Rows][kWidth];
      for_each_register<Rows, kWidth>([&](int i, int v)
                                          UIF_LAMBDA { results[i][v] = P::result(sums[i][v]); });
      apply_epilogue<Results>(results, *s.epilogue, column_offset,
                              t.residual + down * Rows * t.residual_stride + offset, t.residual_stride);
      for_each_place<Results, Rows, kWidth>(
          c, t.c_stride, [&](int i, int v, auto* p) UIF_LAMBDA { Results::store(p, results[i][v]); });
    }
  }
}

}  // namespace
}  // namespace uif::kernels
