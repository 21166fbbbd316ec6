// The tiled product behind GEMM and convolution: a work-group computes Size x Size results.
//
// The waves stand in two rows. Their 16x16 accumulator tiles interleave, so the i-th tiles of all waves
// together make up rows 32i to 32i + 31, the band that goes through LDS to the epilogue at one time.
#pragma once

#include "epilogue.h"
#include "loaders.h"

namespace uif::hip {

constexpr int kWaveRows = 2, kWaveColumns = kGroupSize / kWaveSize / kWaveRows, kBand = 16 * kWaveRows;

template <class T, int Size>
union GemmMemory {
  Line slab[2 * Size];  // the lines of A, then those of B
  struct {
    Writer<T, Size, Size, kBand> writer;
    i32 line_sums[2 * Size];
  } finish;
};

UIF_DEVICE i32 sum_of_bytes(const Line& line) {
  u32 pairs = 0;  // two 16-bit sums, of bytes raised by 128
  UIF_UNROLL
  for (int w = 0; w < 4 * kLineChunks; ++w) {
    const u32 word = line[w / 4][w % 4] ^ 0x80808080;
    pairs += (word & 0x00ff00ff) + (word >> 8 & 0x00ff00ff);
  }
  return (pairs & 0xffff) + (pairs >> 16) - 128 * kSlabDepth<i8>;
}

template <class T, int Size>
class WaveTiles {
 public:
  static constexpr int kDown = Size / kBand, kAcross = Size / (16 * kWaveColumns);

  UIF_DEVICE void multiply(const Line* a_slab, const Line* b_slab) {
    UIF_ROLLED
    for (int step = 0; step < Op::kSteps; ++step) {
      decltype(Op::load_b(b_slab, 0, 0)) b[kAcross];
      UIF_UNROLL
      for (int j = 0; j < kAcross; ++j) b[j] = Op::load_b(b_slab + first_column(j), lane(), step);
      UIF_UNROLL
      for (int i = 0; i < kDown; ++i) {
        const auto a = Op::load_a(a_slab + i * kBand + first_row(), lane(), step);
        UIF_UNROLL
        for (int j = 0; j < kAcross; ++j) Op::multiply(a, b[j], sums_[i][j]);
      }
    }
  }

  // Hands over the first band and moves the rest up: registers cannot be indexed at run time.
  UIF_DEVICE void pop_band(Sum<T> (*band)[Size + 1]) {
    UIF_UNROLL
    for (int j = 0; j < kAcross; ++j) {
      UIF_UNROLL
      for (int r = 0; r < kSumsPerLane; ++r) {
        band[first_row() + Op::row(lane(), r)][first_column(j) + Op::column(lane(), r)] = sums_[0][j][r];
      }
      UIF_UNROLL
      for (int i = 1; i < kDown; ++i) sums_[i - 1][j] = sums_[i][j];
    }
  }

 private:
  using Op = TileOp<T>;
  static UIF_DEVICE u32 lane() { return thread_index() % kWaveSize; }
  static UIF_DEVICE u32 wave() { return thread_index() / kWaveSize; }
  static UIF_DEVICE u32 first_row() { return wave() / kWaveColumns * 16; }
  static UIF_DEVICE u32 first_column(int j) { return (j * kWaveColumns + wave() % kWaveColumns) * 16; }

  typename Op::Accumulator sums_[kDown][kAcross] = {};
};

// `a_loader` supplies the rows of `a`. `b` is described transposed: its rows are the result's columns.
template <class T, int Size, class Loader>
UIF_DEVICE void multiply_tile(GemmMemory<T, Size>& lds, Loader a_loader, const Problem& problem,
                              const Tile& tile, const View& a, const View& b, const View& result,
                              const View& residual, const Epilogue& epilogue) {
  // Zero points come out afterwards: sum (a - p)(b - q) = sum ab - q sum a - p sum b + depth p q.
  const bool has_zero_points =
      kIsInteger<T> && (signed_zero_point(epilogue.input_zero_point, a) != 0 ||
                        signed_zero_point(epilogue.weight_zero_point, b) != 0 || epilogue.weight_zero_points);
  const bool sums_a_line = has_zero_points && thread_index() < 2 * Size;
  u32 line_sum = 0;

  MatrixLoader<T, Size> b_loader(b, tile, tile.column, problem.columns, problem.depth);
  WaveTiles<T, Size> tiles;
  a_loader.fetch(0);
  b_loader.fetch(0);
  UIF_ROLLED
  for (u32 k = 0; k < problem.depth; k += kSlabDepth<T>) {
    a_loader.stage(k, lds.slab);
    b_loader.stage(k, lds.slab + Size);
    meet();  // the slab is whole
    a_loader.fetch(k + kSlabDepth<T>);
    b_loader.fetch(k + kSlabDepth<T>);
    tiles.multiply(lds.slab, lds.slab + Size);
    if (kIsInteger<T> && per_lane<u32>(sums_a_line)) line_sum += sum_of_bytes(lds.slab[thread_index()]);
    meet();  // every wave has finished with this slab
  }

  auto& [writer, line_sums] = lds.finish;
  const i32* sums_of = line_sums;
  writer.locate_rows(problem, tile, result, residual);
  if (sums_a_line) line_sums[thread_index()] = line_sum;
  const auto remove_zero_points = [&](Sum<T> sum, u32 row, u32 column) -> Sum<T> {
    if (!has_zero_points) return sum;
    // Unsigned, because only the total is known to fit.
    const u32 p = signed_zero_point(epilogue.input_zero_point, a);
    const u32 q = weight_zero_point(epilogue, b, channel_of(epilogue, tile, column));
    return static_cast<i32>(static_cast<i32>(sum) - q * sums_of[row] - p * sums_of[Size + column] +
                            problem.depth * p * q);
  };
  UIF_ROLLED
  for (u32 row = 0; row < Size && tile.row + row < problem.rows; row += kBand) {
    tiles.pop_band(writer.sums);
    meet();  // the band is whole
    writer.write(problem, tile, result, residual, epilogue, row, remove_zero_points);
    meet();  // the band has been written out
  }
}

template <class T, int Size>
UIF_DEVICE void gemm(GemmMemory<T, Size>& lds, const Problem& problem, const View& a, const View& b,
                     const View& result, const View& residual, const Epilogue& epilogue) {
  const Tile tile(problem, Size, Size);
  const MatrixLoader<T, Size> rows(a, tile, tile.row, problem.rows, problem.depth);
  multiply_tile(lds, rows, problem, tile, a, b, result, residual, epilogue);
}

template <class T, int Size>
UIF_DEVICE void convolve(GemmMemory<T, Size>& lds, const Problem& problem, const View& input, View weights,
                         const View& result, const View& residual, const Epilogue& epilogue,
                         const Window& window) {
  weights.column_stride = 1;  // the host packs them so; saying it here drops the loader's other paths
  const Tile tile(problem, Size, Size);
  const PatchLoader<T, Size> rows(problem, window, input, tile, epilogue);
  multiply_tile(lds, rows, problem, tile, input, weights, result, residual, epilogue);
}

}  // namespace uif::hip
