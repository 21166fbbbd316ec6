// Depthwise convolution, which has no sum over channels to give a matrix core. A work-group takes 64 bytes of
// channels at many positions. A lane keeps 16 sums: one chunk of channels at one or more positions. Filters
// are staged in LDS; the overlap between neighbouring patches is left to the vector cache.
//
// A column is an input channel, the depth runs over taps, and the batch over the channel multiplier.
#pragma once

#include "epilogue.h"
#include "loaders.h"

namespace uif::hip {

template <class T>
union DepthwiseMemory {
  static constexpr int kPositionsPerLane = 16 / kPerChunk<T>;
  static constexpr int kRows = kPositionsPerLane * kLinesPerPass, kColumns = kLineChunks * kPerChunk<T>;

  Chunk taps[kLinesPerPass][kLineChunks];
  Writer<T, kRows, kColumns, kRows> writer;
};

template <class T>
UIF_DEVICE void depthwise(DepthwiseMemory<T>& lds, const Problem& problem, const View& input,
                          const View& weights, const View& result, const View& residual,
                          const Epilogue& epilogue, const Window& window) {
  using Memory = DepthwiseMemory<T>;
  constexpr int kWidth = kPerChunk<T>, kPositions = Memory::kPositionsPerLane;
  using Elements = Vector<T, kWidth>;

  const Tile tile(problem, Memory::kRows, Memory::kColumns);
  const Seat seat(input);
  const u32 column = seat.chunk * kWidth, channel = tile.column + column;
  const i32 channels_left = problem.columns - channel;
  const T* filters =
      static_cast<const T*>(weights.data) + tile.batch_offset(weights) + channel * weights.row_stride[3];

  Patch<T> patches[kPositions];
  UIF_UNROLL
  for (int p = 0; p < kPositions; ++p) {
    patches[p].place(problem, window, input, tile, tile.row + seat.line + p * kLinesPerPass);
  }
  const u32 input_flip = sign_flip<T>(input), padding = padding_word<T>(epilogue);
  const Sum<T> input_zero = kIsInteger<T> ? signed_zero_point(epilogue.input_zero_point, input) : 0;
  Sum<T> weight_zeros[kWidth] = {};
  if constexpr (kIsInteger<T>) {
    const u32 last = problem.columns - 1 - tile.column;
    UIF_UNROLL
    for (u32 e = 0; e < kWidth; ++e) {
      const u32 at = column + e < last ? column + e : last;
      weight_zeros[e] = weight_zero_point(epilogue, weights, channel_of(epilogue, tile, at));
    }
  }

  Sum<T> sums[kPositions][kWidth] = {};
  Tap tap;
  UIF_ROLLED
  for (u32 first_tap = 0; first_tap < problem.depth; first_tap += kLinesPerPass) {
    const u32 staged = first_tap + seat.line;
    const Run<T> filter{filters + staged * weights.column_stride, weights.row_stride[3],
                        staged < problem.depth ? channels_left : 0};
    lds.taps[seat.line][seat.chunk] = filter.complete(filter.prefetch(0), 0) ^ sign_flip<T>(weights);
    meet();  // the taps are whole
    UIF_ROLLED
    for (u32 t = 0; t < kLinesPerPass && first_tap + t < problem.depth; ++t, tap.advance(window)) {
      Run<T> runs[kPositions];
      Chunk held[kPositions];
      UIF_UNROLL
      for (int p = 0; p < kPositions; ++p) {
        const T* pixel;
        const bool inside = patches[p].find(window, input, tap, pixel);
        runs[p] = {pixel + channel * input.column_stride, input.column_stride, inside ? channels_left : 0};
        held[p] = runs[p].prefetch(padding);
      }
      const auto w = bit_cast<Elements>(lds.taps[t][seat.chunk]);
      UIF_UNROLL
      for (int p = 0; p < kPositions; ++p) {
        const auto x = bit_cast<Elements>(runs[p].complete(held[p], padding) ^ input_flip);
        UIF_UNROLL
        for (int e = 0; e < kWidth; ++e) {
          const Sum<T> value = widen(T(x[e])) - input_zero;
          sums[p][e] += value * (widen(T(w[e])) - weight_zeros[e]);
        }
      }
    }
    meet();  // every wave has finished with these taps
  }

  lds.writer.locate_rows(problem, tile, result, residual);
  UIF_UNROLL
  for (int i = 0; i < kPositions * kWidth; ++i) {
    lds.writer.sums[seat.line + i / kWidth * kLinesPerPass][column + i % kWidth] =
        sums[i / kWidth][i % kWidth];
  }
  meet();  // the tile is whole
  lds.writer.write(problem, tile, result, residual, epilogue, 0, [](Sum<T> sum, u32, u32) { return sum; });
}

}  // namespace uif::hip
