// Covers a strip with the micro-kernel's tiles, and describes the result as an engine.
#pragma once

#include "kernels/tile.h"

namespace uif::kernels {
namespace {

// MaxRows limits which tiles are built.
template <class P, class Stored, class Tiles, int MaxRows>
class Tiler {
 public:
  static void multiply(const Strip& s) {
    const Tiler tiler(s);
    for (int64_t i = 0; i < s.repeats; ++i) {
      const byte* a = s.a + i * s.a_repeat_stride;
      const byte* b = s.b + i * s.b_repeat_stride;
      Prefetch ahead = tiler.ahead_;
      ahead.start += i * s.b_repeat_stride;
      tiler.cover(a, b, s.c + i * s.c_repeat_stride, ahead);
    }
  }

 private:
  static constexpr int kLanes = P::Sums::kLanes, kBest = Tiles::kPanelVectors;
  static constexpr int64_t kSumSize = sizeof(typename P::Sums::Scalar);
  static constexpr int64_t kAStep = P::kGroup * sizeof(typename P::A),
                           kBVector = kLanes * P::kGroup * sizeof(Stored);

  static constexpr int tile_rows(int vectors) { return lesser(Tiles::kRows[vectors], MaxRows); }
  static constexpr int panels_a_tile(int rows) {
    return (P::kSumsInFlight + rows * kBest - 1) / (rows * kBest);
  }

  // Rows are shared out evenly, in tiles of two heights: a very short tile would be slow.
  explicit Tiler(const Strip& s) : s_(s) {
    const int64_t panel_width = s.panel_vectors * kLanes, tallest = tile_rows(s.panel_vectors);
    panels_ = s.columns / panel_width, rest_ = s.columns % panel_width;
    down_ = (s.rows + tallest - 1) / tallest;
    height_ = static_cast<int>(s.rows / down_), taller_ = s.rows % down_;

    ahead_ = {s.b, 0, 0, 0, 0};
    const int64_t prefetches = prefetches_per_unroll(s.panel_vectors * kBVector);
    if (s.next_b) {
      // Each row of tiles fetches its share of each panel.
      const int64_t step = lesser<int64_t>(64, (kUnroll * s.b_stride - 1) / (prefetches * down_) + 1);
      ahead_ = {s.next_b, step, s.taps * (s.steps / kUnroll) * prefetches * step, s.panel_stride, INT64_MAX};
    } else if (s.far_rows) {
      // The first tiles across each fetch a row of the next row of tiles.
      ahead_ = {s.a + tallest * s.a_stride, kUnroll * kAStep / prefetches, tallest * s.a_stride, s.a_stride,
                tallest - 1};
    }
  }

  UIF_INLINE void cover(const byte* a, const byte* b, byte* c, Prefetch ahead) const {
    const Strip& s = s_;
    // Without a residual that pointer is never read; it only keeps the arithmetic defined.
    const bool has_residual = s.epilogue && s.epilogue->residual;
    const byte* residual = has_residual ? s.epilogue->residual : c;
    const int64_t residual_stride = has_residual ? s.epilogue->residual_stride : 0;
    for (int64_t done = 0, row = 0; done < down_;) {
      const int rows = height_ + (done < taller_);
      const int span = s.panel_vectors == kBest && panels_ >= panels_a_tile(rows) ? panels_a_tile(rows) : 1;
      // With tiles of several widths, a row of them is finished while its part of A is still near.
      const int64_t down = rest_ > 0 && panels_ > 0 ? 1 : (done < taller_ ? taller_ : down_) - done;
      TileGrid t{row,
                 0,
                 down,
                 0,
                 a,
                 b,
                 c + row * s.c_stride,
                 s.c_stride,
                 residual + row * residual_stride,
                 residual_stride};
      Prefetch part = ahead;
      const auto advance = [&](int64_t panels) UIF_LAMBDA {
        const int64_t columns = panels * s.panel_vectors * kLanes;
        t.column += columns;
        t.b += panels * s.panel_stride;
        t.c += columns * kSumSize;
        t.residual += columns * kSumSize;
        part.start += lesser(panels, part.moves) * part.across;
      };
      int64_t single = panels_;
      if (span > 1) {
        t.across = panels_ / span, single = panels_ % span;
        run_wide(rows, s, t, part);
        advance(panels_ - single);
      }
      if (single > 0) {
        t.across = single;
        run(rows, s.panel_vectors, s, t, part);
      }
      if (rest_ > 0) {
        advance(single);
        t.across = 1;
        rest_ % kLanes == 0 ? run(rows, static_cast<int>(rest_ / kLanes), s, t, part)
                            : run_ragged(rows, rest_, s, t, part);
      }
      ahead.start += down * ahead.down;
      done += down, row += down * rows;
    }
  }

  template <int Rows = 1>
  static UIF_INLINE void run_wide(int rows, const Strip& s, const TileGrid& t, const Prefetch& ahead) {
    if constexpr (panels_a_tile(Rows) > 1 && Rows <= MaxRows) {
      if (rows == Rows) return multiply_tiles<P, Stored, Rows, kBest, panels_a_tile(Rows)>(s, t, ahead);
      run_wide<Rows + 1>(rows, s, t, ahead);
    }
  }

  template <int Vectors, int Rows>
  static UIF_INLINE void run_rows(int rows, const Strip& s, const TileGrid& t, const Prefetch& ahead) {
    if constexpr (Rows > 0) {
      if (rows == Rows) return multiply_tiles<P, Stored, Rows, Vectors, 1>(s, t, ahead);
      run_rows<Vectors, Rows - 1>(rows, s, t, ahead);
    }
  }

  static UIF_INLINE void run(int rows, int vectors, const Strip& s, const TileGrid& t,
                             const Prefetch& ahead) {
    if (vectors == 2) return run_rows<2, tile_rows(2)>(rows, s, t, ahead);
    if (vectors == 4) return run_rows<4, tile_rows(4)>(rows, s, t, ahead);
    if (vectors == 3) return run_rows<3, tile_rows(3)>(rows, s, t, ahead);
    run_rows<1, tile_rows(1)>(rows, s, t, ahead);
  }

  // A tile that ends inside a vector goes through a buffer, so that no tile needs masks.
  static UIF_NOINLINE void run_ragged(int rows, int64_t columns, const Strip& s, const TileGrid& grid,
                                      const Prefetch& ahead) {
    constexpr int kStride = kMaxPanelVectors * kLanes * kSumSize;
    alignas(64) byte buffer[kMaxTileRows * kStride];
    const int64_t bytes = columns * kSumSize;
    const bool has_residual = s.epilogue && s.epilogue->residual;
    TileGrid t{grid.row, grid.column, 1, 1, grid.a, grid.b, buffer, kStride, buffer, kStride};
    for (int64_t first = 0; first < grid.down * rows; first += rows, t.row += rows) {
      if (has_residual) memset(buffer, 0, sizeof buffer);
      for (int i = 0; i < rows && has_residual; ++i) {
        copy_few<kStride / 2, kSumSize>(buffer + i * kStride,
                                        grid.residual + (first + i) * grid.residual_stride, bytes);
      }
      run(rows, static_cast<int>(columns / kLanes) + 1, s, t, ahead);
      for (int i = 0; i < rows; ++i)
        copy_few<kStride / 2, kSumSize>(grid.c + (first + i) * grid.c_stride, buffer + i * kStride, bytes);
    }
  }

  const Strip& s_;
  int64_t panels_, rest_, down_, taller_;
  int height_;
  Prefetch ahead_;
};

constexpr DType dtype_of(float) { return DType::f32; }
constexpr DType dtype_of(double) { return DType::f64; }
constexpr DType dtype_of(Half) { return DType::f16; }
constexpr DType dtype_of(BFloat) { return DType::bf16; }
constexpr DType dtype_of(int8_t) { return DType::i8; }
constexpr DType dtype_of(uint8_t) { return DType::u8; }
constexpr DType dtype_of(int16_t) { return DType::i16; }
constexpr DType dtype_of(int32_t) { return DType::i32; }

// Narrow lists the types of B that the engine can also widen as it loads them.
template <class P, class Tiles, class... Narrow>
Engine make_engine() {
  Engine engine{};
  engine.multiply = Tiler<P, typename P::B, Tiles, kMaxTileRows>::multiply;
  engine.a = dtype_of(typename P::A{});
  engine.b = dtype_of(typename P::B{});
  engine.sum = dtype_of(typename P::Sums::Scalar{});
  engine.k_group = P::kGroup;
  engine.lanes = P::Sums::kLanes;
  engine.panel_vectors = Tiles::kPanelVectors;
  for (int v = 0; v <= kMaxPanelVectors; ++v) engine.tile_rows[v] = Tiles::kRows[v];
  ((engine.multiply_narrow[static_cast<int>(dtype_of(Narrow{}))] =
        Tiler<P, Narrow, Tiles, kNarrowRows>::multiply),
   ...);
  return engine;
}

}  // namespace
}  // namespace uif::kernels
