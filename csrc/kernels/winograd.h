// Winograd's input and output transforms, across channels. ops/conv/winograd_weights.cpp has the matching
// weight transform. Six points are 0, +-sqrt(2), +-1/sqrt(2) and infinity; four are 0, +-1 and infinity.
#pragma once

#include <math.h>

#include "kernels/common.h"

namespace uif::kernels {
namespace {

constexpr float kRoot2 = 1.41421356237f, kHalfRoot2 = kRoot2 / 2;

template <class V, int Points>
UIF_INLINE void to_points(const typename V::Reg* d, typename V::Reg* y) {
  const auto scaled_add = [](float factor, auto a, auto b)
                              UIF_LAMBDA { return V::fma(V::broadcast(factor), a, b); };
  if constexpr (Points == 1) {
    y[0] = d[0];
  } else if constexpr (Points == 4) {
    y[0] = V::sub(d[0], d[2]);
    y[1] = V::add(d[1], d[2]);
    y[2] = V::sub(d[2], d[1]);
    y[3] = V::sub(d[3], d[1]);
  } else {
    const auto even_far = scaled_add(-0.5f, d[2], d[4]), odd_far = scaled_add(-0.5f, d[1], d[3]);
    const auto even_near = scaled_add(-2.0f, d[2], d[4]), odd_near = scaled_add(-2.0f, d[1], d[3]);
    y[0] = scaled_add(-2.5f, d[2], V::add(d[0], d[4]));
    y[1] = scaled_add(kRoot2, odd_far, even_far);
    y[2] = scaled_add(-kRoot2, odd_far, even_far);
    y[3] = scaled_add(kHalfRoot2, odd_near, even_near);
    y[4] = scaled_add(-kHalfRoot2, odd_near, even_near);
    y[5] = scaled_add(-2.5f, d[3], V::add(d[1], d[5]));
  }
}

template <class V, int Points, int Outputs>
UIF_INLINE void from_points(const typename V::Reg* m, typename V::Reg* y) {
  if constexpr (Points == 1) {
    y[0] = m[0];
  } else if constexpr (Points == 4) {
    y[0] = V::add(m[0], V::add(m[1], m[2]));
    y[1] = V::add(m[3], V::sub(m[1], m[2]));
  } else {
    const typename V::Reg far[2] = {V::add(m[1], m[2]), V::sub(m[1], m[2])};
    const typename V::Reg near[2] = {V::add(m[3], m[4]), V::sub(m[3], m[4])};
    constexpr float kFarPowers[5] = {1, kRoot2, 2, 2 * kRoot2, 4},
                    kNearPowers[5] = {1, kHalfRoot2, 0.5f, kHalfRoot2 / 2, 0.25f};
    y[0] = V::add(m[0], V::add(far[0], near[0]));
    UIF_UNROLL
    for (int i = 1; i < Outputs; ++i) {
      const auto power = V::broadcast(kNearPowers[i]);
      const auto rest = i == Outputs - 1 ? V::fma(power, near[i % 2], m[5]) : V::mul(power, near[i % 2]);
      y[i] = V::fma(V::broadcast(kFarPowers[i]), far[i % 2], rest);
    }
  }
}

// A bit for each of `count` places that lies in [begin, end).
UIF_INLINE unsigned inside_mask(int64_t begin, int64_t end, int count) {
  const auto below = [count](int64_t n) {
    return (1u << lesser<int64_t>(greater<int64_t>(n, 0), count)) - 1;
  };
  return below(end) & ~below(begin);
}

template <int Outputs, int Taps>
struct Form {
  static constexpr int kOutputs = Outputs, kTaps = Taps, kPoints = Outputs + Taps - 1;
};

// Transforms one vector of one tile. Bit i of `rows` and `columns` says that they are inside the image.
template <class V, int Height, int Width, bool Edge, class Access>
UIF_INLINE void vector_to_planes(const byte* row, int64_t row_stride, int64_t pixel_stride, unsigned rows,
                                 unsigned columns, byte* plane, int64_t plane_stride, Access access) {
  using Reg = typename V::Reg;
  Reg across[Width][Height];
  UIF_UNROLL
  for (int i = 0; i < Height; ++i, row += row_stride) {
    Reg in[Width], out[Width];
    UIF_OPAQUE(row);
    unsigned inside = Edge && rows >> i & 1 ? columns : 0;
    if (Edge) UIF_OPAQUE(inside);
    UIF_UNROLL
    for (int j = 0; j < Width; ++j) {
      in[j] = !Edge || inside >> j & 1 ? access.load(as<float>(row + j * pixel_stride)) : V::zero();
    }
    to_points<V, Width>(in, out);
    UIF_UNROLL
    for (int j = 0; j < Width; ++j) {
      UIF_PIN(out[j]);
      across[j][i] = out[j];
    }
  }
  UIF_UNROLL
  for (int j = 0; j < Width; ++j) {
    Reg out[Height];
    to_points<V, Height>(across[j], out);
    UIF_UNROLL
    for (int i = 0; i < Height; ++i, plane += plane_stride) {
      UIF_OPAQUE(plane);
      V::store(as<float>(plane), out[i]);
    }
  }
}

// Channels [begin, end) of every tile, read through `access`.
template <class V, int Height, int Width, class Access>
UIF_NOINLINE void channels_to_planes(const WinogradRow& row, int step, int64_t begin, int64_t end,
                                     Access access) {
  // About as many rows and columns of each tile are in no earlier one.
  constexpr int kNewRows = Height - Height / 3, kNewColumns = Width - Width / 3;
  const WinogradRow w = row;
  const unsigned rows = inside_mask(w.top, w.bottom, Height);
  for (int64_t t = 0; t < w.tiles; ++t) {
    const byte* pixels = w.pixels + t * step * w.pixel_stride;
    byte* planes = w.planes + t * w.tile_stride;
    const int64_t left = w.left - t * step, right = w.right - t * step;
    const byte* next = pixels + ((Height - kNewRows) * w.row_stride + Width * w.pixel_stride);
    const auto fetch_next = [&](int64_t c) UIF_LAMBDA {
      if (w.is_far && c % 64 == 0)
        prefetch_grid<kNewRows, kNewColumns>(next + c, w.row_stride, w.pixel_stride);
    };
    if (Access::kWhole && rows + 1 == 1u << Height && left <= 0 && right >= Width) {
      for (int64_t c = begin * 4; c < end * 4; c += V::kLanes * 4) {
        fetch_next(c);
        vector_to_planes<V, Height, Width, false>(pixels + c, w.row_stride, w.pixel_stride, 0, 0, planes + c,
                                                  w.plane_stride, access);
      }
      continue;
    }
    const unsigned columns = inside_mask(left, right, Width);
    for (int64_t c = begin * 4; c < end * 4; c += V::kLanes * 4) {
      fetch_next(c);
      vector_to_planes<V, Height, Width, true>(pixels + c, w.row_stride, w.pixel_stride, rows, columns,
                                               planes + c, w.plane_stride, access);
    }
  }
}

template <class V, class H, class W>
void to_planes(const WinogradRow& w) {
  const int64_t whole = w.channels / V::kLanes * V::kLanes;
  channels_to_planes<V, H::kPoints, W::kPoints>(w, W::kOutputs, 0, whole, WholeVector<V>{});
  if (whole == w.channels) return;
  channels_to_planes<V, H::kPoints, W::kPoints>(w, W::kOutputs, whole, w.channels,
                                                FirstLanes<V>{w.channels - whole});
}

// A tile's rounding error follows its largest terms, and reaches all of its outputs. So the tile is sound
// only if its smallest outputs, summed over the filters, are at least this share of the sum of its terms'
// sizes.
constexpr float kSmallestShare = 0x1p-15f;
// An error that the bias dwarfs does no harm, so this much of the bias counts towards each output.
constexpr float kBiasShare = 0.125f;

// Channels [begin, end) of tiles [first, last), of which `columns` columns are inside the image, or all if
// Whole. Returns whether they are all sound.
template <class V, class H, class W, bool Whole, class Access>
UIF_NOINLINE bool channels_to_pixels(const WinogradRow& row, const Epilogue& epilogue,
                                     int64_t residual_row_stride, int64_t first, int64_t last, int64_t begin,
                                     int64_t end, Access access) {
  using Reg = typename V::Reg;
  const WinogradRow w = row;
  const Epilogue e = epilogue;
  const int64_t rows = lesser<int64_t>(w.bottom, H::kOutputs);
  const Reg low = V::broadcast(static_cast<float>(e.low)), high = V::broadcast(static_cast<float>(e.high));
  const Reg bias_share = V::broadcast(e.scale ? 0 : kBiasShare);
  bool is_sound = true;
  for (int64_t t = first; t < last; ++t) {
    const int64_t x = t * W::kOutputs, columns = w.right - x;
    Reg margin = V::zero();
    for (int64_t c = begin * 4; c < end * 4; c += V::kLanes * 4) {
      if (Whole && w.is_far && c % 64 == 0) {
        const int64_t next = x + W::kOutputs;
        prefetch_grid<H::kOutputs, W::kOutputs>(w.pixels + next * w.pixel_stride + c, w.row_stride,
                                                w.pixel_stride);
        if (e.residual && e.residual != w.pixels)
          prefetch_grid<H::kOutputs, W::kOutputs>(e.residual + next * e.residual_stride + c,
                                                  residual_row_stride, e.residual_stride);
      }
      // The sizes include one point of each axis, since a piece of a long kernel may read beyond every
      // output's field.
      Reg down[H::kOutputs][W::kPoints], sizes = V::zero(), smallest = V::broadcast(HUGE_VALF);
      const byte* plane = w.planes + t * w.tile_stride + c;
      UIF_UNROLL
      for (int j = 0; j < W::kPoints; ++j) {
        Reg in[H::kPoints], out[H::kOutputs];
        UIF_UNROLL
        for (int i = 0; i < H::kPoints; ++i, plane += w.plane_stride) {
          UIF_OPAQUE(plane);
          in[i] = V::load(as<float>(plane));
          UIF_PIN(in[i]);
        }
        if constexpr (H::kPoints > 1) sizes = V::add(sizes, V::abs(in[1]));
        from_points<V, H::kPoints, H::kOutputs>(in, out);
        UIF_UNROLL
        for (int i = 0; i < H::kOutputs; ++i) {
          UIF_PIN(out[i]);
          down[i][j] = out[i];
        }
      }
      byte* pixels = w.pixels + x * w.pixel_stride + c;
      const Reg bias = e.bias ? V::load(as<float>(e.bias + c)) : V::zero();
      UIF_NO_UNROLL
      for (int64_t i = 0; i < rows; ++i, pixels += w.row_stride) {
        Reg y[W::kOutputs];
        const auto for_each_output = [&](auto body) UIF_LAMBDA {
          UIF_UNROLL
          for (int j = 0; j < W::kOutputs; ++j) body(j, Whole || j == 0 || j < columns);
        };
        from_points<V, W::kPoints, W::kOutputs>(down[i], y);
        Reg row_sizes = V::abs(down[i][1]);
        for_each_output([&](int j, bool inside) UIF_LAMBDA {
          if (!inside) return;
          row_sizes = V::add(row_sizes, V::abs(y[j]));
          smallest = V::min(smallest, V::abs(y[j]));
        });
        sizes = V::add(sizes, row_sizes);
        if (e.scale)
          for_each_output([&](int j, bool)
                              UIF_LAMBDA { y[j] = V::mul(y[j], V::load(as<float>(e.scale + c))); });
        for_each_output([&](int j, bool) UIF_LAMBDA { y[j] = V::add(y[j], bias); });
        if (e.residual) {
          const Reg factor = V::broadcast(static_cast<float>(e.residual_scale));
          const byte* residual = e.residual + i * residual_row_stride + x * e.residual_stride + c;
          for_each_output([&](int j, bool inside) UIF_LAMBDA {
            if (inside) y[j] = V::fma(access.load(as<float>(residual + j * e.residual_stride)), factor, y[j]);
          });
        }
        if (e.has_low) for_each_output([&](int j, bool) UIF_LAMBDA { y[j] = V::max(low, y[j]); });
        if (e.has_high) for_each_output([&](int j, bool) UIF_LAMBDA { y[j] = V::min(high, y[j]); });
        UIF_OPAQUE(pixels);
        for_each_output([&](int j, bool inside) UIF_LAMBDA {
          if (inside) access.store(as<float>(pixels + j * w.pixel_stride), y[j]);
        });
      }
      margin = V::add(
          margin, V::fma(sizes, V::broadcast(-kSmallestShare), V::fma(V::abs(bias), bias_share, smallest)));
    }
    const float total = V::sum(margin);
    is_sound &= total >= 0 && total < HUGE_VALF;
  }
  return is_sound;
}

template <class V, class H, class W>
bool to_pixels(const WinogradRow& w, const Epilogue& e, int64_t residual_row_stride) {
  const int64_t whole = w.channels / V::kLanes * V::kLanes, inside = lesser(w.tiles, w.right / W::kOutputs);
  bool is_sound =
      channels_to_pixels<V, H, W, true>(w, e, residual_row_stride, 0, inside, 0, whole, WholeVector<V>{});
  if (inside < w.tiles) {
    is_sound &= channels_to_pixels<V, H, W, false>(w, e, residual_row_stride, inside, w.tiles, 0, whole,
                                                   WholeVector<V>{});
  }
  if (whole < w.channels) {
    is_sound &= channels_to_pixels<V, H, W, false>(w, e, residual_row_stride, 0, w.tiles, whole, w.channels,
                                                   FirstLanes<V>{w.channels - whole});
  }
  return is_sound;
}

template <class V, class H, class W>
WinogradKernels winograd_kernels() {
  return {{H::kOutputs, H::kTaps}, {W::kOutputs, W::kTaps}, to_planes<V, H, W>, to_pixels<V, H, W>};
}

template <class V>
void install_winograd(WinogradKernels (&forms)[kWinogradForms]) {
  using Untouched = Form<1, 1>;
  forms[0] = winograd_kernels<V, Form<4, 3>, Form<4, 3>>();
  forms[1] = winograd_kernels<V, Form<2, 3>, Form<4, 3>>();
  forms[2] = winograd_kernels<V, Form<2, 3>, Form<2, 3>>();
  forms[3] = winograd_kernels<V, Form<3, 4>, Form<3, 4>>();
  forms[4] = winograd_kernels<V, Form<2, 5>, Form<2, 5>>();
  forms[5] = winograd_kernels<V, Form<5, 2>, Form<5, 2>>();
  forms[6] = winograd_kernels<V, Untouched, Form<4, 3>>();
  forms[7] = winograd_kernels<V, Untouched, Form<2, 3>>();
  forms[8] = winograd_kernels<V, Untouched, Form<3, 4>>();
  forms[9] = winograd_kernels<V, Untouched, Form<2, 5>>();
  forms[10] = winograd_kernels<V, Untouched, Form<5, 2>>();
}

}  // namespace
}  // namespace uif::kernels
