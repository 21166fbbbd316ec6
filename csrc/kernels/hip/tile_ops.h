// The per-architecture table: how one wave multiplies a 16-row tile of A by a 16-column tile of B.
//
// Both tiles lie in LDS as 16 lines of kLineChunks chunks along the depth. A tile operation has
//   Accumulator, row(lane, r), column(lane, r)   a lane's sums, and where element r belongs in the 16x16
//   result kSteps, load_a, load_b, multiply             the lines, consumed in that many steps
#pragma once

#include "device.h"

namespace uif::hip {

constexpr int kLineChunks = 4;
using Line = Chunk[kLineChunks + 1];  // the spare chunk spreads 16 lines over all the LDS banks

#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
constexpr int kWaveSize = 64;
#else
constexpr int kWaveSize = 32;
#endif
constexpr int kSumsPerLane = 16 * 16 / kWaveSize;

template <class T>
struct TileOp;

// A matrix instruction. Lane l serves line l % 16, and the depth is dealt out to `Shares` groups of lanes.
// The order of a sum's terms is free so long as A and B agree, so each lane reads whole chunks and feeds them
// to as many instructions as they fill.
template <class T, class Operand, int Shares>
struct MatrixCore {
  using Accumulator = Vector<Sum<T>, kSumsPerLane>;
  static constexpr int kChunks = (sizeof(Operand) + sizeof(Chunk) - 1) / sizeof(Chunk);
  static constexpr int kSteps = kLineChunks / (Shares * kChunks);
  struct Fragment {
    Operand part[kChunks * sizeof(Chunk) / sizeof(Operand)];
  };

  static UIF_DEVICE Fragment load_a(const Line* tile, u32 lane, int step) {
    Fragment fragment;
    const Chunk* first = &tile[lane % 16][(step * Shares + lane / 16 % Shares) * kChunks];
    __builtin_memcpy(&fragment, __builtin_assume_aligned(first, sizeof(Chunk)), sizeof fragment);
    return fragment;
  }
  static UIF_DEVICE Fragment load_b(const Line* tile, u32 lane, int step) { return load_a(tile, lane, step); }

  static UIF_DEVICE void multiply(const Fragment& a, const Fragment& b, Accumulator& sums) {
    UIF_UNROLL
    for (u32 i = 0; i < sizeof a / sizeof(Operand); ++i) sums = TileOp<T>::issue(a.part[i], b.part[i], sums);
  }

  static UIF_DEVICE u32 column(u32 lane, int) { return lane % 16; }
  static UIF_DEVICE u32 row(u32 lane, int r) {
    return Shares == 1 ? 2 * r + lane / 16 : kSumsPerLane * (lane / 16) + r;  // RDNA3 interleaves its rows
  }
};

// No matrix instruction: each lane takes two rows by four columns of the tile.
template <class T>
struct PlainFma {
  using Accumulator = Vector<Sum<T>, kSumsPerLane>;
  static constexpr int kSteps = kLineChunks;
  template <int Lines>
  struct Fragment {
    Chunk line[Lines];
  };

  static UIF_DEVICE u32 row(u32 lane, int r) { return lane / 4 + r / 4 * 8; }
  static UIF_DEVICE u32 column(u32 lane, int r) { return lane % 4 + r % 4 * 4; }

  static UIF_DEVICE Fragment<2> load_a(const Line* tile, u32 lane, int step) {
    return {{tile[row(lane, 0)][step], tile[row(lane, 4)][step]}};
  }
  static UIF_DEVICE Fragment<4> load_b(const Line* tile, u32 lane, int step) {
    return {{tile[column(lane, 0)][step], tile[column(lane, 1)][step], tile[column(lane, 2)][step],
             tile[column(lane, 3)][step]}};
  }

  static UIF_DEVICE void multiply(const Fragment<2>& a, const Fragment<4>& b, Accumulator& sums) {
    UIF_UNROLL
    for (int r = 0; r < kSumsPerLane; ++r) sums[r] = dot(a.line[r / 4], b.line[r % 4], sums[r]);
  }

  static UIF_DEVICE Sum<T> dot(Chunk a, Chunk b, Sum<T> sum) {
    if constexpr (kIsInteger<T>) {
      UIF_UNROLL
      for (int w = 0; w < 4; ++w) sum = TileOp<T>::dot4(a[w], b[w], sum);
    } else {
      const auto x = bit_cast<Vector<T, kPerChunk<T>>>(a), y = bit_cast<Vector<T, kPerChunk<T>>>(b);
      UIF_UNROLL
      for (int e = 0; e < kPerChunk<T>; ++e) sum += widen(T(x[e])) * widen(T(y[e]));
    }
    return sum;
  }
};

#define UIF_MATRIX_CORE(T, Shares, instruction, ...)                                   \
  template <>                                                                          \
  struct TileOp<T> : MatrixCore<T, __VA_ARGS__, Shares> {                              \
    static UIF_DEVICE Accumulator issue(__VA_ARGS__ a, __VA_ARGS__ b, Accumulator c) { \
      return __builtin_amdgcn_##instruction;                                           \
    }                                                                                  \
  }

template <class T>
struct TileOp : PlainFma<T> {};

// One row an instruction: element type, shares of the depth, the instruction, a lane's operand.
#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
UIF_MATRIX_CORE(float, 4, mfma_f32_16x16x4f32(a, b, c, 0, 0, 0), float);
UIF_MATRIX_CORE(f16, 4, mfma_f32_16x16x16f16(a, b, c, 0, 0, 0), Vector<f16, 4>);
#if defined(__gfx908__)
UIF_MATRIX_CORE(bf16, 4, mfma_f32_16x16x8bf16(a, b, c, 0, 0, 0), Vector<short, 2>);
#else
UIF_MATRIX_CORE(bf16, 4, mfma_f32_16x16x16bf16_1k(a, b, c, 0, 0, 0), Vector<short, 4>);
#endif
#if defined(__gfx908__) || defined(__gfx90a__)
UIF_MATRIX_CORE(i8, 4, mfma_i32_16x16x16i8(a, b, c, 0, 0, 0), i32);
#else
UIF_MATRIX_CORE(i8, 4, mfma_i32_16x16x32_i8(a, b, c, 0, 0, 0), i64);
#endif
#elif defined(__gfx1100__) || defined(__gfx1101__) || defined(__gfx1102__) || defined(__gfx1151__)
UIF_MATRIX_CORE(f16, 1, wmma_f32_16x16x16_f16_w32(a, b, c), Vector<f16, 16>);
UIF_MATRIX_CORE(bf16, 1, wmma_f32_16x16x16_bf16_w32(a, b, c), Vector<short, 16>);
UIF_MATRIX_CORE(i8, 1, wmma_i32_16x16x16_iu8_w32(true, a, true, b, c, false), Vector<i32, 4>);
#elif defined(__gfx1200__) || defined(__gfx1201__)
UIF_MATRIX_CORE(f16, 2, wmma_f32_16x16x16_f16_w32_gfx12(a, b, c), Vector<f16, 8>);
UIF_MATRIX_CORE(bf16, 2, wmma_f32_16x16x16_bf16_w32_gfx12(a, b, c), Vector<short, 8>);
UIF_MATRIX_CORE(i8, 2, wmma_i32_16x16x16_iu8_w32_gfx12(true, a, true, b, c, false), Vector<i32, 2>);
#elif defined(__gfx1030__)
template <>
struct TileOp<i8> : PlainFma<i8> {
  static UIF_DEVICE i32 dot4(i32 a, i32 b, i32 c) { return __builtin_amdgcn_sdot4(a, b, c, false); }
};
#else
#error "This architecture needs its rows in the table above."
#endif

}  // namespace uif::hip
