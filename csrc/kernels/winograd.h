// Winograd's input and output transforms, across channels. ops/winograd_weights.cpp has the matching
// weight transform. Six points are 0, +-sqrt(2), +-1/sqrt(2) and infinity; four are 0, +-1 and infinity.
#pragma once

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
    constexpr float kFarPowers[4] = {1, kRoot2, 2, 2 * kRoot2},
                    kNearPowers[4] = {1, kHalfRoot2, 0.5f, kHalfRoot2 / 2};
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

// One tile, and which of its rows and columns are inside the image.
struct WinogradTile {
  byte* pixels;
  byte* planes;
  unsigned rows, columns;
};

// The vectors from `begin` to `end` are read through `access`. Only a tile at the Edge reaches outside the
// image.
template <class V, int Height, int Width, bool Edge, class Access>
UIF_NOINLINE void tile_to_planes(const WinogradRow& w, WinogradTile tile, int64_t begin, int64_t end,
                                 Access access) {
  using Reg = typename V::Reg;
  const int64_t row_stride = w.row_stride, pixel_stride = w.pixel_stride, plane_stride = w.plane_stride;
  for (int64_t c = begin * 4; c < end * 4; c += V::kLanes * 4) {
    Reg across[Width][Height];
    const byte* row = tile.pixels + c;
    UIF_UNROLL
    for (int i = 0; i < Height; ++i, row += row_stride) {
      Reg in[Width], out[Width];
      const unsigned inside = tile.rows >> i & 1 ? tile.columns : 0;
      const byte* pixel = row;
      UIF_UNROLL
      for (int j = 0; j < Width; ++j, pixel += pixel_stride) {
        UIF_OPAQUE(pixel);
        in[j] = !Edge || inside >> j & 1 ? access.load(as<float>(pixel)) : V::zero();
      }
      to_points<V, Width>(in, out);
      UIF_UNROLL
      for (int j = 0; j < Width; ++j) across[j][i] = out[j];
    }
    byte* plane = tile.planes + c;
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
}

template <class V, int Height, int Width>
UIF_INLINE void to_planes_by(const WinogradRow& w, int step) {
  const int64_t whole = w.channels / V::kLanes * V::kLanes;
  WinogradTile tile{w.pixels, w.planes, inside_mask(w.top, w.bottom, Height), 0};
  for (int64_t t = 0; t < w.tiles; ++t, tile.pixels += step * w.pixel_stride, tile.planes += w.tile_stride) {
    tile.columns = inside_mask(w.left - t * step, w.right - t * step, Width);
    if (tile.rows + 1 == 1u << Height && tile.columns + 1 == 1u << Width) {
      tile_to_planes<V, Height, Width, false>(w, tile, 0, whole, WholeVector<V>{});
    } else {
      tile_to_planes<V, Height, Width, true>(w, tile, 0, whole, WholeVector<V>{});
    }
    if (whole < w.channels) {
      tile_to_planes<V, Height, Width, true>(w, tile, whole, w.channels, FirstLanes<V>{w.channels - whole});
    }
  }
}

template <int Outputs, int Taps>
struct Form {
  static constexpr int kOutputs = Outputs, kTaps = Taps, kPoints = Outputs + Taps - 1;
};

// Returns the total of the bare outputs, which is finite only if they all are.
template <class V, class H, class W, class Access>
UIF_NOINLINE float tile_to_pixels(const WinogradRow& w, WinogradTile tile, const Epilogue& epilogue,
                                  int64_t residual_row_stride, int64_t begin, int64_t end, Access access) {
  using Reg = typename V::Reg;
  const Epilogue e = epilogue;
  const int64_t row_stride = w.row_stride, pixel_stride = w.pixel_stride, plane_stride = w.plane_stride;
  const Reg low = V::broadcast(static_cast<float>(e.low)), high = V::broadcast(static_cast<float>(e.high));
  Reg total = V::zero();
  for (int64_t c = begin * 4; c < end * 4; c += V::kLanes * 4) {
    Reg down[H::kOutputs][W::kPoints];
    const byte* plane = tile.planes + c;
    UIF_UNROLL
    for (int j = 0; j < W::kPoints; ++j) {
      Reg in[H::kPoints], out[H::kOutputs];
      UIF_UNROLL
      for (int i = 0; i < H::kPoints; ++i, plane += plane_stride) {
        UIF_OPAQUE(plane);
        in[i] = V::load(as<float>(plane));
      }
      from_points<V, H::kPoints, H::kOutputs>(in, out);
      UIF_UNROLL
      for (int i = 0; i < H::kOutputs; ++i) down[i][j] = out[i];
    }
    UIF_UNROLL
    for (int i = 0; i < H::kOutputs; ++i) {
      if (i > 0 && !(tile.rows >> i)) break;
      Reg y[W::kOutputs];
      const auto for_each_output = [&](auto body) UIF_LAMBDA {
        UIF_UNROLL
        for (int j = 0; j < W::kOutputs; ++j) body(j, j == 0 || tile.columns >> j);
      };
      from_points<V, W::kPoints, W::kOutputs>(down[i], y);
      Reg row_total = y[0];
      for_each_output([&](int j, bool)
                          UIF_LAMBDA { row_total = j > 0 ? V::add(row_total, y[j]) : row_total; });
      total = V::add(total, row_total);
      if (e.scale)
        for_each_output([&](int j, bool)
                            UIF_LAMBDA { y[j] = V::mul(y[j], V::load(as<float>(e.scale + c))); });
      if (e.bias)
        for_each_output([&](int j, bool) UIF_LAMBDA { y[j] = V::add(y[j], V::load(as<float>(e.bias + c))); });
      if (e.residual) {
        const byte* residual = e.residual + i * residual_row_stride + c;
        for_each_output([&](int j, bool inside) UIF_LAMBDA {
          if (inside) y[j] = V::add(y[j], access.load(as<float>(residual + j * e.residual_stride)));
        });
      }
      if (e.has_low) for_each_output([&](int j, bool) UIF_LAMBDA { y[j] = V::max(low, y[j]); });
      if (e.has_high) for_each_output([&](int j, bool) UIF_LAMBDA { y[j] = V::min(high, y[j]); });
      byte* row = tile.pixels + i * row_stride + c;
      UIF_OPAQUE(row);
      for_each_output([&](int j, bool inside) UIF_LAMBDA {
        if (inside) access.store(as<float>(row + j * pixel_stride), y[j]);
      });
    }
  }
  return V::sum(total);
}

template <class V, class H, class W>
bool to_pixels(const WinogradRow& w, const Epilogue& epilogue, int64_t residual_row_stride,
               bool* non_finite) {
  const int64_t whole = w.channels / V::kLanes * V::kLanes;
  WinogradTile tile{w.pixels, w.planes, inside_mask(0, w.bottom, H::kOutputs), 0};
  Epilogue e = epilogue;
  bool any = false;
  for (int64_t t = 0; t < w.tiles;
       ++t, tile.pixels += W::kOutputs * w.pixel_stride, tile.planes += w.tile_stride) {
    tile.columns = inside_mask(0, w.right - t * W::kOutputs, W::kOutputs);
    float total = tile_to_pixels<V, H, W>(w, tile, e, residual_row_stride, 0, whole, WholeVector<V>{});
    if (whole < w.channels) {
      total += tile_to_pixels<V, H, W>(w, tile, e, residual_row_stride, whole, w.channels,
                                       FirstLanes<V>{w.channels - whole});
    }
    any |= non_finite[t] = total - total != 0;
    if (e.residual) e.residual += W::kOutputs * e.residual_stride;
  }
  return any;
}

template <class V, class H, class W>
WinogradKernels winograd_kernels() {
  const auto to_planes = [](const WinogradRow& w) {
    to_planes_by<V, H::kPoints, W::kPoints>(w, W::kOutputs);
  };
  return {{H::kOutputs, H::kTaps}, {W::kOutputs, W::kTaps}, to_planes, to_pixels<V, H, W>};
}

template <class V>
void install_winograd(WinogradKernels (&forms)[kWinogradForms]) {
  using Untouched = Form<1, 1>;
  forms[0] = winograd_kernels<V, Form<4, 3>, Form<4, 3>>();
  forms[1] = winograd_kernels<V, Form<2, 3>, Form<4, 3>>();
  forms[2] = winograd_kernels<V, Form<2, 3>, Form<2, 3>>();
  forms[3] = winograd_kernels<V, Form<3, 4>, Form<3, 4>>();
  forms[4] = winograd_kernels<V, Form<2, 5>, Form<2, 5>>();
  forms[5] = winograd_kernels<V, Untouched, Form<4, 3>>();
  forms[6] = winograd_kernels<V, Untouched, Form<2, 3>>();
  forms[7] = winograd_kernels<V, Untouched, Form<3, 4>>();
  forms[8] = winograd_kernels<V, Untouched, Form<2, 5>>();
}

}  // namespace
}  // namespace uif::kernels
