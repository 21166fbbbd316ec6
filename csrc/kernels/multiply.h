// The micro-kernel behind every matrix product and dense convolution.
#pragma once

#include "kernels/common.h"

namespace uif::kernels {
namespace {

constexpr DType dtype_of(float) { return DType::f32; }
constexpr DType dtype_of(double) { return DType::f64; }
constexpr DType dtype_of(Half) { return DType::f16; }
constexpr DType dtype_of(BFloat) { return DType::bf16; }
constexpr DType dtype_of(int8_t) { return DType::i8; }
constexpr DType dtype_of(uint8_t) { return DType::u8; }
constexpr DType dtype_of(int16_t) { return DType::i16; }
constexpr DType dtype_of(int32_t) { return DType::i32; }

// Tiles that lie side by side in a strip.
struct TileRow {
  int64_t row, column, tiles;
  const byte* b;
  const byte* prefetch;
  int64_t prefetch_step;
  byte* c;
  int64_t c_stride;
  const byte* residual;
  int64_t residual_stride;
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
  if (e.scale) {
    const T* scale = as<T>(e.scale + column_offset);
    for_each_register<Rows, Width>(
        [&](int i, int v) UIF_LAMBDA { x[i][v] = V::mul(x[i][v], V::load(scale + v * V::kLanes)); });
  }
  if (e.bias) {
    const T* bias = as<T>(e.bias + column_offset);
    for_each_register<Rows, Width>(
        [&](int i, int v) UIF_LAMBDA { x[i][v] = V::add(x[i][v], V::load(bias + v * V::kLanes)); });
  }
  if (e.residual) {
    const auto factor = V::broadcast(static_cast<T>(e.residual_scale));
    for_each_place<V, Rows, Width>(residual, residual_stride, [&](int i, int v, const T* p) UIF_LAMBDA {
      x[i][v] = V::fma(V::load(p), factor, x[i][v]);
    });
  }
  if (e.clamp) {
    const auto low = V::broadcast(static_cast<T>(e.low)), high = V::broadcast(static_cast<T>(e.high));
    for_each_register<Rows, Width>([&](int i, int v) UIF_LAMBDA { x[i][v] = clamp<V>(x[i][v], low, high); });
  }
}

constexpr int kUnroll = 4;

// Enough for two tiles between them to fetch a whole panel.
constexpr int prefetches_per_unroll(int64_t step_bytes) { return static_cast<int>(step_bytes + 31) / 32; }

// A tile is Rows high and spans Panels panels of Vectors vectors, so that even one row keeps enough sums in flight.
template <class P, class Stored, int Rows, int Vectors, int Panels>
UIF_NOINLINE void multiply_tiles(const Strip& s, const TileRow& t) {
  using Sums = typename P::Sums;
  using Results = typename P::Results;
  using Sum = typename Sums::Scalar;
  constexpr int kWidth = Vectors * Panels;
  constexpr int64_t kAStep = P::kGroup * sizeof(typename P::A);
  constexpr int64_t kBVector = Sums::kLanes * P::kGroup * sizeof(Stored);
  constexpr int64_t kTileBytes = kWidth * Sums::kLanes * sizeof(Sum);
  constexpr int kPrefetches = Panels == 1 ? prefetches_per_unroll(Vectors * kBVector) : 0;

  const byte* a[Rows];
  UIF_UNROLL
  for (int i = 0; i < Rows; ++i) {
    a[i] = s.a + (s.row_offsets ? s.row_offsets[t.row + i] : (t.row + i) * s.a_stride);
    UIF_OPAQUE(a[i]);
  }
  const int64_t b_stride = s.b_stride, panel_stride = s.panel_stride, prefetch_step = t.prefetch_step;

  for (int64_t tile = 0; tile < t.tiles; ++tile) {
    typename Sums::Reg sums[Rows][kWidth];
    for_each_register<Rows, kWidth>([&](int i, int v) UIF_LAMBDA { sums[i][v] = Sums::zero(); });
    const byte* b = t.b + tile * Panels * panel_stride;
    const byte* prefetch = t.prefetch + tile * Panels * panel_stride;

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
      const int64_t end = k + s.steps * kAStep;
      UIF_NO_UNROLL
      for (const int64_t last = end - kUnroll * kAStep; k <= last; k += kUnroll * kAStep) {
        UIF_OPAQUE(k);
        UIF_UNROLL
        for (int u = 0; u < kUnroll; ++u) {
          step(k + u * kAStep);
          UIF_UNROLL
          for (int line = u; line < kPrefetches; line += kUnroll) {
            UIF_PREFETCH(prefetch);
            prefetch += prefetch_step;
            UIF_OPAQUE(prefetch);
          }
        }
      }
      UIF_NO_UNROLL
      for (; k < end; k += kAStep) {
        UIF_OPAQUE(k);
        step(k);
      }
    } while (++tap != taps_end);

    const int64_t offset = tile * kTileBytes, column_offset = t.column * int64_t{sizeof(Sum)} + offset;
    if (s.partial) {
      for_each_place<Sums, Rows, kWidth>(
          s.partial + t.row * s.partial_stride + column_offset, s.partial_stride,
          [&](int i, int v, const Sum* p) UIF_LAMBDA { sums[i][v] = Sums::add(sums[i][v], Sums::load(p)); });
    }
    if (!s.epilogue) {
      for_each_place<Sums, Rows, kWidth>(t.c + offset, t.c_stride,
                                         [&](int i, int v, Sum* p) UIF_LAMBDA { Sums::store(p, sums[i][v]); });
      continue;
    }
    typename Results::Reg results[Rows][kWidth];
    for_each_register<Rows, kWidth>([&](int i, int v) UIF_LAMBDA { results[i][v] = P::result(sums[i][v]); });
    apply_epilogue<Results>(results, *s.epilogue, column_offset, t.residual + offset, t.residual_stride);
    for_each_place<Results, Rows, kWidth>(t.c + offset, t.c_stride,
                                          [&](int i, int v, auto* p) UIF_LAMBDA { Results::store(p, results[i][v]); });
  }
}

// Picks tiles for a strip. MaxRows limits what is built.
template <class P, class Stored, class Tiles, int MaxRows>
class Tiler {
 public:
  static void multiply(const Strip& s) {
    const int64_t panel_width = s.panel_vectors * kLanes, height = tile_rows(s.panel_vectors);
    const int64_t panels = s.columns / panel_width, rest = s.columns % panel_width;
    int64_t rows_of_tiles = (s.rows + height - 1) / height;

    // Each row of tiles fetches its share of each panel of the next block.
    TileRow t;
    t.prefetch = s.next_b ? s.next_b : s.b;
    t.prefetch_step = 0;
    int64_t share = 0;
    if (s.next_b) {
      const int64_t prefetches = prefetches_per_unroll(s.panel_vectors * kBVector);
      t.prefetch_step = lesser<int64_t>(64, (kUnroll * s.b_stride - 1) / (prefetches * rows_of_tiles) + 1);
      share = s.taps * (s.steps / kUnroll) * prefetches * t.prefetch_step;
    }

    for (t.row = 0; t.row < s.rows; --rows_of_tiles) {
      // The last few rows of tiles share what is left evenly: a very short tile is slow.
      const int64_t left = s.rows - t.row;
      const int rows = static_cast<int>(rows_of_tiles > 3    ? height
                                        : rows_of_tiles == 3 ? (left + 2) / 3
                                        : rows_of_tiles == 2 ? (left + 1) / 2
                                                             : left);
      const byte* const prefetch = t.prefetch;
      t.column = 0;
      t.b = s.b;
      t.c = s.c + t.row * s.c_stride;
      t.c_stride = s.c_stride;
      // Without a residual this is never read; it only keeps the pointer arithmetic defined.
      const bool has_residual = s.epilogue && s.epilogue->residual;
      t.residual_stride = has_residual ? s.epilogue->residual_stride : 0;
      t.residual = has_residual ? s.epilogue->residual + t.row * t.residual_stride : t.c;

      int64_t narrow_panels = panels;
      if (const int span = panels_a_tile(rows); span > 1 && s.panel_vectors == kBest && panels >= span) {
        t.tiles = panels / span;
        narrow_panels = panels % span;
        run_wide(rows, s, t);
        advance(s, t, panels - narrow_panels);
      }
      if (narrow_panels > 0) {
        t.tiles = narrow_panels;
        run(rows, s.panel_vectors, s, t);
      }
      if (rest > 0) {
        advance(s, t, narrow_panels);
        t.tiles = 1;
        if (rest % kLanes == 0) {
          run(rows, static_cast<int>(rest / kLanes), s, t);
        } else {
          run_ragged(rows, rest, s, t);
        }
      }
      t.prefetch = prefetch + share;
      t.row += rows;
    }
  }

 private:
  static constexpr int kLanes = P::Sums::kLanes, kBest = Tiles::kPanelVectors;
  static constexpr int64_t kSumSize = sizeof(typename P::Sums::Scalar);
  static constexpr int64_t kBVector = kLanes * P::kGroup * sizeof(Stored);
  static constexpr int kSumsInFlight = 8;  // two multiply-adds a cycle, each four cycles long

  static constexpr int tile_rows(int vectors) { return lesser(Tiles::kRows[vectors], MaxRows); }
  static constexpr int panels_a_tile(int rows) { return (kSumsInFlight + rows * kBest - 1) / (rows * kBest); }

  static UIF_INLINE void advance(const Strip& s, TileRow& t, int64_t panels) {
    const int64_t columns = panels * s.panel_vectors * kLanes;
    t.column += columns;
    t.b += panels * s.panel_stride;
    t.prefetch += panels * s.panel_stride;
    t.c += columns * kSumSize;
    t.residual += columns * kSumSize;
  }

  template <int Rows = 1>
  static UIF_INLINE void run_wide(int rows, const Strip& s, const TileRow& t) {
    if constexpr (panels_a_tile(Rows) > 1 && Rows <= MaxRows) {
      if (rows == Rows) return multiply_tiles<P, Stored, Rows, kBest, panels_a_tile(Rows)>(s, t);
      run_wide<Rows + 1>(rows, s, t);
    }
  }

  template <int Vectors, int Rows>
  static UIF_INLINE void run_rows(int rows, const Strip& s, const TileRow& t) {
    if constexpr (Rows > 0) {
      if (rows == Rows) return multiply_tiles<P, Stored, Rows, Vectors, 1>(s, t);
      run_rows<Vectors, Rows - 1>(rows, s, t);
    }
  }

  static UIF_INLINE void run(int rows, int vectors, const Strip& s, const TileRow& t) {
    if (vectors == 2) return run_rows<2, tile_rows(2)>(rows, s, t);
    if (vectors == 4) return run_rows<4, tile_rows(4)>(rows, s, t);
    if (vectors == 3) return run_rows<3, tile_rows(3)>(rows, s, t);
    run_rows<1, tile_rows(1)>(rows, s, t);
  }

  // A tile that ends inside a vector goes through a buffer, so that no tile needs masks.
  static UIF_NOINLINE void run_ragged(int rows, int64_t columns, const Strip& s, TileRow t) {
    constexpr int kStride = kMaxPanelVectors * kLanes * kSumSize;
    alignas(64) byte buffer[8 * kStride];
    const int64_t bytes = columns * kSumSize;
    if (s.epilogue && s.epilogue->residual) {
      memset(buffer, 0, sizeof buffer);
      for (int i = 0; i < rows; ++i) copy_few<kStride / 2, kSumSize>(buffer + i * kStride, t.residual + i * t.residual_stride, bytes);
    }
    byte* const c = t.c;
    t.residual = t.c = buffer;
    t.residual_stride = t.c_stride = kStride;
    run(rows, static_cast<int>(columns / kLanes) + 1, s, t);
    for (int i = 0; i < rows; ++i) copy_few<kStride / 2, kSumSize>(c + i * s.c_stride, buffer + i * kStride, bytes);
  }
};

// Narrow lists the types of B that the engine can also widen as it loads them.
template <class P, class Tiles, class... Narrow>
Engine make_engine() {
  Engine engine{};
  engine.multiply = Tiler<P, typename P::B, Tiles, 8>::multiply;
  engine.a = dtype_of(typename P::A{});
  engine.b = dtype_of(typename P::B{});
  engine.sum = dtype_of(typename P::Sums::Scalar{});
  engine.k_group = P::kGroup;
  engine.lanes = P::Sums::kLanes;
  engine.panel_vectors = Tiles::kPanelVectors;
  for (int v = 0; v <= kMaxPanelVectors; ++v) engine.tile_rows[v] = Tiles::kRows[v];
  ((engine.multiply_narrow[static_cast<int>(dtype_of(Narrow{}))] = Tiler<P, Narrow, Tiles, kNarrowRows>::multiply), ...);
  return engine;
}

}  // namespace
}  // namespace uif::kernels
