// Depthwise convolution: vectors run across channels, and each loaded input serves every output that needs
// it.
#pragma once

#include "kernels/tile.h"

namespace uif::kernels {
namespace {

// Seven sums, the seven taps of the widest built kernel and one input fit in sixteen registers.
constexpr int kDepthwiseOutputs = 7;

// Up to kDepthwiseOutputs neighbouring outputs, for a range of channels. A KernelWidth of 0 means any shape.
// Only a tile at the Edge may meet padding or have fewer outputs.
template <class V, int KernelWidth, int Stride, bool Edge, class Access>
UIF_NOINLINE void depthwise_tile(const DepthwiseRow& d, int64_t x, int64_t first_channel, int64_t end_channel,
                                 Access access) {
  using T = typename V::Scalar;
  constexpr int kOutputs = kDepthwiseOutputs;
  const int64_t outputs = d.width - x, first = d.first_column + x * d.stride, in_stride = d.input_stride;
  const int64_t begin = -first, end = d.input_width - first;  // the real columns, counted from `first`
  const int64_t kernel_rows = d.kernel_rows, kernel_width = KernelWidth ? KernelWidth : d.kernel_width;
  const Epilogue e = *d.epilogue;
  const auto low = V::broadcast(static_cast<T>(e.low)), high = V::broadcast(static_cast<T>(e.high));
  const T* weights = as<T>(d.weights) + first_channel * kernel_rows * kernel_width;

  for (int64_t c = first_channel; c < end_channel; c += V::kLanes) {
    typename V::Reg sums[kOutputs];
    UIF_UNROLL
    for (int o = 0; o < kOutputs; ++o) sums[o] = V::zero();

    UIF_NO_UNROLL
    for (int64_t r = 0; r < kernel_rows; ++r, weights += kernel_width * V::kLanes) {
      if (!d.input_rows[r]) continue;
      const byte* in = d.input_rows[r] + (first * in_stride + c * int64_t{sizeof(T)});
      if constexpr (KernelWidth > 0) {
        typename V::Reg taps[KernelWidth];
        UIF_UNROLL
        for (int t = 0; t < KernelWidth; ++t) taps[t] = V::load(weights + t * V::kLanes);
        UIF_UNROLL
        for (int j = 0; j < (kOutputs - 1) * Stride + KernelWidth; ++j) {
          UIF_OPAQUE(in);
          if (!Edge || ((j >= KernelWidth - 1 || j >= begin) && j < end)) {
            auto input = access.load(as<T>(in));
            UIF_PIN(input);
            UIF_UNROLL
            for (int t = 0; t < KernelWidth; ++t) {
              const int o = (j - t) / Stride;
              if (j >= t && (j - t) % Stride == 0 && o < kOutputs) sums[o] = V::fma(input, taps[t], sums[o]);
            }
          }
          in += in_stride;
        }
      } else {
        UIF_NO_UNROLL
        for (int64_t t = 0; t < kernel_width; ++t) {
          const auto tap = V::load(weights + t * V::kLanes);
          int64_t j = t * d.dilation;
          UIF_UNROLL
          for (int o = 0; o < kOutputs; ++o, j += d.stride) {
            UIF_OPAQUE(j);
            if (!Edge || (j >= begin && j < end))
              sums[o] = V::fma(access.load(as<T>(in + j * in_stride)), tap, sums[o]);
          }
        }
      }
    }

    const auto for_each_output = [&](auto body) UIF_LAMBDA {
      UIF_UNROLL
      for (int o = 0; o < kOutputs; ++o) body(o);
    };
    if (e.scale)
      for_each_output([&](int o) UIF_LAMBDA { sums[o] = V::mul(sums[o], V::load(as<T>(e.scale) + c)); });
    if (e.bias)
      for_each_output([&](int o) UIF_LAMBDA { sums[o] = V::add(sums[o], V::load(as<T>(e.bias) + c)); });
    if (e.residual) {
      for_each_output([&](int o) UIF_LAMBDA {
        if (Edge && o >= outputs) return;
        sums[o] = V::add(sums[o], access.load(as<T>(e.residual + (x + o) * e.residual_stride) + c));
      });
    }
    if (e.has_low) for_each_output([&](int o) UIF_LAMBDA { sums[o] = V::max(low, sums[o]); });
    if (e.has_high) for_each_output([&](int o) UIF_LAMBDA { sums[o] = V::min(high, sums[o]); });
    byte* out = d.out + x * d.out_stride + c * int64_t{sizeof(T)};
    const int64_t out_stride = d.out_stride;
    for_each_output([&](int o) UIF_LAMBDA {
      UIF_OPAQUE(out);
      if (!Edge || o < outputs) access.store(as<T>(out), sums[o]);
      out += out_stride;
    });
  }
}

template <class V, int KernelWidth, int Stride>
void depthwise_row(const DepthwiseRow& d) {
  const int64_t whole = d.channels / V::kLanes * V::kLanes;
  const int64_t span = (kDepthwiseOutputs - 1) * d.stride + (d.kernel_width - 1) * d.dilation + 1;
  for (int64_t x = 0; x < d.width; x += kDepthwiseOutputs) {
    const int64_t first = d.first_column + x * d.stride;
    if (first >= 0 && first + span <= d.input_width && x + kDepthwiseOutputs <= d.width) {
      depthwise_tile<V, KernelWidth, Stride, false>(d, x, 0, whole, WholeVector<V>{});
    } else {
      depthwise_tile<V, KernelWidth, Stride, true>(d, x, 0, whole, WholeVector<V>{});
    }
    if (whole < d.channels)
      depthwise_tile<V, 0, 0, true>(d, x, whole, d.channels, FirstLanes<V>{d.channels - whole});
  }
}

template <class V>
void depthwise(const DepthwiseRow& d) {
  // The sliding tiles assume that the padding before is narrower than the kernel.
  if constexpr (sizeof(typename V::Scalar) == sizeof(float)) {
    if (d.dilation == 1 && d.first_column > -d.kernel_width) {
      if (d.kernel_width == 3 && d.stride == 1) return depthwise_row<V, 3, 1>(d);
      if (d.kernel_width == 3 && d.stride == 2) return depthwise_row<V, 3, 2>(d);
      if (d.kernel_width == 5 && d.stride == 1) return depthwise_row<V, 5, 1>(d);
      if (d.kernel_width == 5 && d.stride == 2) return depthwise_row<V, 5, 2>(d);
      if (d.kernel_width == 7 && d.stride == 1) return depthwise_row<V, 7, 1>(d);
    }
  }
  depthwise_row<V, 0, 0>(d);
}

}  // namespace
}  // namespace uif::kernels
