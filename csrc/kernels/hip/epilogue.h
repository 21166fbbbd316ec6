// From sums in LDS to the result, in an order that coalesces the stores.
#pragma once

#include "device.h"

namespace uif::hip {

UIF_DEVICE u32 channel_of(const Epilogue& epilogue, const Tile& tile, u32 column) {
  return (tile.column + column) * epilogue.column_step + tile.inner_batch * epilogue.batch_step;
}

UIF_DEVICE i32 weight_zero_point(const Epilogue& epilogue, const View& weights, u32 channel) {
  const i32* table = epilogue.weight_zero_points;
  return signed_zero_point(table ? table[channel] : epilogue.weight_zero_point, weights);
}

// Writes a Rows x Columns tile of the result, from sums that arrive in LDS `Band` rows at a time.
template <class T, int Rows, int Columns, int Band>
struct Writer {
  Sum<T> sums[Band][Columns + 1];  // the spare column lets lanes run down a column without bank conflicts
  i64 result_row[Rows], residual_row[Rows];

  // Call once, before the barrier that precedes the first `write`.
  UIF_DEVICE void locate_rows(const Problem& problem, const Tile& tile, const View& result,
                              const View& residual) {
    static_assert(Rows <= kGroupSize);
    const u32 row = thread_index();
    if (row >= Rows) return;
    const Position position = position_of(&problem, tile.row + row);
    result_row[row] = tile.batch_offset(result) + offset_of(position, &result);
    residual_row[row] = tile.batch_offset(residual) + offset_of(position, &residual);
  }

  // `correct(sum, row, column)` has the last word on each sum.
  template <class Correct>
  UIF_DEVICE void write(const Problem& problem, const Tile& tile, const View& result, const View& residual,
                        const Epilogue& epilogue, u32 first_row, Correct correct) const {
    const bool by_rows = result.column_stride == 1;
    UIF_ROLLED
    for (u32 index = thread_index(); index < Band * Columns; index += kGroupSize) {
      const u32 band_row = by_rows ? index / Columns : index % Band, row = first_row + band_row;
      const u32 column = by_rows ? index % Columns : index / Band, result_column = tile.column + column;
      if (tile.row + row >= problem.rows || result_column >= problem.columns) continue;

      const Sum<T> sum = correct(sums[band_row][column], row, column);
      const i64 at = result_row[row] + result_column * result.column_stride;
      const i64 from = residual_row[row] + result_column * residual.column_stride;
      const u32 channel = channel_of(epilogue, tile, column);
      const Place place{result.data, residual.data, epilogue.bias, at,
                        from,        result.type,   residual.type, channel};
      if (kIsInteger<T> && result.type == kInt32) {
        finish_exactly(&epilogue, place, static_cast<i32>(sum));
      } else {
        finish_real(&epilogue, place, sum, kIsInteger<T> && epilogue.scale ? epilogue.scale[channel] : 1);
      }
    }
  }
};

}  // namespace uif::hip
