// Depthwise convolution: vectors run across channels, and each loaded input serves every output that needs
// it.
#pragma once

#include "kernels/tile.h"

namespace uif::kernels {
namespace {

// Seven sums, the seven taps of the widest built kernel and one input fit in sixteen registers.
constexpr int kDepthwiseOutputs = 7;

// A Width of 0 stands for any width, stride and dilation, and Rows of 0 for any number of rows.
template <class Input, int Width, int Stride, int Rows = 0>
struct DepthwiseShape {
  using In = Input;
  static constexpr int kWidth = Width, kStride = Stride, kRows = Rows;
  static constexpr int kSpan = (kDepthwiseOutputs - 1) * Stride + Width;
};

// Adds one row of the kernel. Of the columns from `in` on, those in [begin, end) are inside the image; unless
// the tile is Ragged, that leaves out at most half a kernel at each end.
template <class V, class Shape, bool Ragged, class Access>
UIF_INLINE void add_kernel_row(typename V::Reg (&sums)[kDepthwiseOutputs], const DepthwiseRow& d,
                               const byte* in, const typename V::Scalar* weights, int64_t begin, int64_t end,
                               Access access) {
  const auto load = [&](const byte* p) UIF_LAMBDA {
    const auto x = access.load(as<typename Shape::In>(p));
    if constexpr (sizeof(typename Shape::In) == 1) {
      return V::sub(x, V::broadcast(d.zero_point));
    } else {
      return x;
    }
  };
  if constexpr (Shape::kWidth > 0) {
    constexpr int kHalf = Shape::kWidth / 2;
    typename V::Reg taps[Shape::kWidth];
    UIF_UNROLL
    for (int t = 0; t < Shape::kWidth; ++t) taps[t] = V::load(weights + t * V::kLanes);
    UIF_UNROLL
    for (int j = 0; j < Shape::kSpan; ++j, in += d.input_stride) {
      UIF_OPAQUE(in);
      if (j < kHalf && j < begin) continue;
      if ((Ragged || j >= Shape::kSpan - kHalf) && j >= end) break;
      auto input = load(in);
      UIF_PIN(input);
      UIF_UNROLL
      for (int t = 0; t < Shape::kWidth; ++t) {
        const int o = (j - t) / Shape::kStride;
        if (j >= t && (j - t) % Shape::kStride == 0 && o < kDepthwiseOutputs)
          sums[o] = V::fma(input, taps[t], sums[o]);
      }
    }
  } else {
    UIF_NO_UNROLL
    for (int64_t t = 0; t < d.kernel_width; ++t) {
      const auto tap = V::load(weights + t * V::kLanes);
      int64_t j = t * d.dilation;
      UIF_UNROLL
      for (int o = 0; o < kDepthwiseOutputs; ++o, j += d.stride) {
        UIF_OPAQUE(j);
        if (!Ragged || (j >= begin && j < end)) sums[o] = V::fma(load(in + j * d.input_stride), tap, sums[o]);
      }
    }
  }
}

// Outputs [first_x, end_x) of channels [first_channel, end_channel). Unless Ragged, those are whole tiles.
template <class V, class Shape, bool Ragged, class Access>
UIF_NOINLINE void depthwise_tiles(const DepthwiseRow& row, int64_t first_x, int64_t end_x,
                                  int64_t first_channel, int64_t end_channel, Access access) {
  using T = typename V::Scalar;
  constexpr int kOutputs = kDepthwiseOutputs;
  constexpr int64_t kSize = sizeof(T), kInSize = sizeof(typename Shape::In);
  const DepthwiseRow d = row;
  const Epilogue& e = *d.epilogue;
  const int64_t kernel_width = Shape::kWidth ? Shape::kWidth : d.kernel_width;
  const int64_t kernel_rows = Shape::kRows ? Shape::kRows : d.kernel_rows;
  // In the usual case the sums start from the bias, and only a clamp follows.
  const T* const start = e.scale ? nullptr : as<T>(e.bias);
  const bool has_more = e.scale || e.residual, has_low = e.has_low, has_high = e.has_high;
  const T low = static_cast<T>(e.low), high = static_cast<T>(e.high);

  for (int64_t x = first_x; x < end_x; x += kOutputs) {
    const int64_t first = d.first_column + x * d.stride, outputs = end_x - x;
    const T* weights = as<T>(d.weights) + first_channel * kernel_rows * kernel_width;
    for (int64_t c = first_channel; c < end_channel; c += V::kLanes) {
      typename V::Reg sums[kOutputs];
      const auto for_each_output = [&](auto body) UIF_LAMBDA {
        UIF_UNROLL
        for (int o = 0; o < kOutputs; ++o) body(o, !Ragged || o < outputs);
      };
      const auto first_value = start ? V::load(start + c) : V::zero();
      for_each_output([&](int o, bool) UIF_LAMBDA { sums[o] = first_value; });

      const auto add_row = [&](int64_t r) UIF_LAMBDA {
        if (d.input_rows[r]) {
          const byte* in = d.input_rows[r] + (first * d.input_stride + c * kInSize);
          // Rows that no earlier output has read come from afar. Between them, the vectors fetch the next
          // tile's part.
          if (Shape::kWidth > 0 && r >= kernel_rows - Shape::kStride && d.far_input) {
            constexpr int kPixels = kOutputs * Shape::kStride;
            const byte* next = in + (Shape::kSpan * d.input_stride + c * kInSize * (kPixels - 1));
            UIF_UNROLL
            for (int line = 0; line < kPixels * V::kLanes * kInSize; line += 64) UIF_PREFETCH(next + line);
          }
          add_kernel_row<V, Shape, Ragged>(sums, d, in, weights, -first, d.input_width - first, access);
        }
        weights += kernel_width * V::kLanes;
      };
      if constexpr (Shape::kRows > 0) {
        UIF_UNROLL
        for (int r = 0; r < Shape::kRows; ++r) add_row(r);
      } else {
        UIF_NO_UNROLL
        for (int64_t r = 0; r < kernel_rows; ++r) add_row(r);
      }

      if (has_more) {
        if (e.scale) {
          const auto scale = V::load(as<T>(e.scale) + c),
                     bias = e.bias ? V::load(as<T>(e.bias) + c) : V::zero();
          for_each_output([&](int o, bool) UIF_LAMBDA { sums[o] = V::add(V::mul(sums[o], scale), bias); });
        }
        if (e.residual) {
          const auto factor = V::broadcast(static_cast<T>(e.residual_scale));
          const byte* residual = e.residual + x * e.residual_stride + c * kSize;
          for_each_output([&](int o, bool inside) UIF_LAMBDA {
            UIF_OPAQUE(residual);
            if (inside) sums[o] = V::add(sums[o], V::mul(access.load(as<T>(residual)), factor));
            residual += e.residual_stride;
          });
        }
      }
      if (has_low)
        for_each_output([&](int o, bool) UIF_LAMBDA { sums[o] = V::max(V::broadcast(low), sums[o]); });
      if (has_high)
        for_each_output([&](int o, bool) UIF_LAMBDA { sums[o] = V::min(V::broadcast(high), sums[o]); });
      byte* out = d.out + x * d.out_stride + c * kSize;
      for_each_output([&](int o, bool inside) UIF_LAMBDA {
        UIF_OPAQUE(out);
        if (inside) access.store(as<T>(out), sums[o]);
        out += d.out_stride;
      });
    }
  }
}

template <class V, class Shape>
void depthwise_row(const DepthwiseRow& d) {
  using In = typename Shape::In;
  using Any = DepthwiseShape<In, 0, 0>;
  const int64_t whole = d.channels / V::kLanes * V::kLanes, overhang = Shape::kWidth / 2;
  const int64_t step = kDepthwiseOutputs * d.stride,
                span = step - d.stride + (d.kernel_width - 1) * d.dilation + 1;
  // The tiles in [begin, end) are whole, and reach no further outside the image than the shape allows for.
  int64_t begin = 0, end = d.width / kDepthwiseOutputs;
  while (begin < end && d.first_column + begin * step < -overhang) ++begin;
  while (begin < end && d.first_column + (end - 1) * step + span > d.input_width + overhang) --end;
  begin *= kDepthwiseOutputs, end *= kDepthwiseOutputs;

  if (begin > 0) depthwise_tiles<V, Any, true>(d, 0, begin, 0, whole, WholeVector<V>{});
  if (begin < end) depthwise_tiles<V, Shape, false>(d, begin, end, 0, whole, WholeVector<V>{});
  if (end < d.width) {
    depthwise_tiles<V, DepthwiseShape<In, Shape::kWidth, Shape::kStride>, true>(d, end, d.width, 0, whole,
                                                                                WholeVector<V>{});
  }
  if (whole < d.channels)
    depthwise_tiles<V, Any, true>(d, 0, d.width, whole, d.channels, FirstLanes<V>{d.channels - whole});
}

template <class V, class In = typename V::Scalar>
void depthwise(const DepthwiseRow& d) {
  const auto is = [&](int width, int stride) {
    return d.kernel_width == width && d.stride == stride && d.dilation == 1 && d.first_column >= -(width / 2);
  };
  if constexpr (sizeof(In) <= sizeof(float)) {
    if (is(3, 1) && d.kernel_rows == 3) return depthwise_row<V, DepthwiseShape<In, 3, 1, 3>>(d);
    if (is(3, 2) && d.kernel_rows == 3) return depthwise_row<V, DepthwiseShape<In, 3, 2, 3>>(d);
  }
  if constexpr (sizeof(In) == sizeof(float)) {
    if (is(3, 1)) return depthwise_row<V, DepthwiseShape<In, 3, 1>>(d);
    if (is(5, 1)) return depthwise_row<V, DepthwiseShape<In, 5, 1>>(d);
    if (is(5, 2)) return depthwise_row<V, DepthwiseShape<In, 5, 2>>(d);
    if (is(7, 1)) return depthwise_row<V, DepthwiseShape<In, 7, 1>>(d);
  }
  depthwise_row<V, DepthwiseShape<In, 0, 0>>(d);
}

}  // namespace
}  // namespace uif::kernels
