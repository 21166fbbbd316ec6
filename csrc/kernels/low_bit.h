// Weights of 2, 4 or 8 bits, with a scale and a zero point for each block of a column.
#pragma once

#include "kernels/tile.h"

namespace uif::kernels {
namespace {

// Calls use(k, vector, weights) for each weight of Width vectors of columns, in the order of k.
template <class I, class V, int Bits, int Width, class Use>
UIF_INLINE void for_each_weight(const LowBitPanel& panel, int64_t column, Use use) {
  constexpr int kCodes = 32 / Bits;
  const LowBitPanel p = panel;
  for (int64_t word = 0; word < p.words;) {
    const int64_t block = (p.first_word + word) >> p.block_shift;
    const int64_t end = lesser(p.words, ((block + 1) << p.block_shift) - p.first_word);
    typename V::Reg scales[Width], offsets[Width];
    UIF_UNROLL
    for (int v = 0; v < Width; ++v) {
      scales[v] = V::load(p.scales + block * kLowBitColumns + column + v * V::kLanes);
      offsets[v] = V::load(p.offsets + block * p.offset_step + column + v * V::kLanes);
    }
    UIF_NO_UNROLL
    for (; word < end; ++word) {
      const int64_t place = word * kLowBitColumns + column;
      typename I::Reg codes[Width];
      UIF_UNROLL
      for (int v = 0; v < Width; ++v) {
        codes[v] = I::load(p.codes + place + v * V::kLanes);
        if (v * V::kLanes % 16 == 0) UIF_PREFETCH(p.ahead + (place + v * V::kLanes) * 4);
      }
      // A code is converted where it lies, and the exact product that brings it down comes free with the
      // offset. Only the last must be shifted, since it holds the sign bit.
      for_each_register<kCodes, Width>([&](int j, int v) UIF_LAMBDA {
        const auto steps =
            j == kCodes - 1
                ? V::add(V::from(I::template shift_right<32 - Bits>(codes[v])), offsets[v])
                : V::fma(V::from(I::bit_and(codes[v], I::broadcast(((1 << Bits) - 1) << (j * Bits)))),
                         V::broadcast(1.0f / static_cast<float>(1 << (j * Bits))), offsets[v]);
        use(word * kCodes + j, v, V::mul(steps, scales[v]));
      });
    }
  }
}

template <class I, class V, int Bits>
void widen_low_bits(const LowBitPanel& panel, float* to, int64_t width) {
  for (int64_t column = 0; column < kLowBitColumns; column += 2 * V::kLanes) {
    float* const first = to + (column - column % width) * panel.words * (32 / Bits) + column % width;
    for_each_weight<I, V, Bits, 2>(panel, column, [&](int64_t k, int v, typename V::Reg weights) UIF_LAMBDA {
      V::store(first + k * width + v * V::kLanes, weights);
    });
  }
}

template <class I, class V, int Bits, int Rows>
UIF_NOINLINE void multiply_low_bit_rows(const LowBitPanel& panel, const byte* a, int64_t a_stride, float* c) {
  constexpr int kWidth = V::kRegisters >= 32 && Rows <= 2 ? 4 : 2;
  for (int64_t column = 0; column < kLowBitColumns; column += kWidth * V::kLanes) {
    typename V::Reg sums[Rows][kWidth];
    for_each_register<Rows, kWidth>([&](int i, int v) UIF_LAMBDA { sums[i][v] = V::zero(); });
    for_each_weight<I, V, Bits, kWidth>(
        panel, column, [&](int64_t k, int v, typename V::Reg weights) UIF_LAMBDA {
          UIF_UNROLL
          for (int i = 0; i < Rows; ++i) {
            sums[i][v] = V::fma(V::broadcast(as<float>(a + i * a_stride)[k]), weights, sums[i][v]);
            UIF_PIN(sums[i][v]);
          }
        });
    for_each_register<Rows, kWidth>([&](int i, int v) UIF_LAMBDA {
      float* const place = c + i * kLowBitColumns + column + v * V::kLanes;
      V::store(place, V::add(sums[i][v], V::load(place)));
    });
  }
}

template <class I, class V, int Bits>
void multiply_low_bits(const LowBitPanel& panel, const byte* a, int64_t a_stride, int64_t rows, float* c) {
  static_assert(kMaxLowBitRows == 4);
  if (rows == 1) multiply_low_bit_rows<I, V, Bits, 1>(panel, a, a_stride, c);
  if (rows == 2) multiply_low_bit_rows<I, V, Bits, 2>(panel, a, a_stride, c);
  if (rows == 3) multiply_low_bit_rows<I, V, Bits, 3>(panel, a, a_stride, c);
  if (rows == 4) multiply_low_bit_rows<I, V, Bits, 4>(panel, a, a_stride, c);
}

template <class I, class V>
void install_low_bits(LowBitKernels (&k)[3]) {
  k[0] = {widen_low_bits<I, V, 2>, multiply_low_bits<I, V, 2>};
  k[1] = {widen_low_bits<I, V, 4>, multiply_low_bits<I, V, 4>};
  k[2] = {widen_low_bits<I, V, 8>, multiply_low_bits<I, V, 8>};
}

}  // namespace
}  // namespace uif::kernels
