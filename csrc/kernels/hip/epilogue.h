// From sums in LDS to the result: scale, bias, residual, activation, rounding, and coalesced stores.
#pragma once

#include "device.h"

namespace uif::hip {

template <class T>
UIF_DEVICE T clamp(T x, T low, T high) {
  return x < low ? low : x > high ? high : x;  // unlike min and max, this keeps a NaN
}

// The normal distribution function, by Abramowitz and Stegun's 7.1.26 (within 1.5e-7): there is no erff here.
UIF_DEVICE float normal_cdf(float x) {
  const float z = __builtin_fabsf(x) * 0.70710678f, t = 1 / (1 + 0.3275911f * z);
  const float series =
      t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  const float tail = 0.5f * series * __builtin_expf(-z * z);
  return x < 0 ? tail : 1 - tail;
}

UIF_DEVICE float sigmoid(float x) { return 1 / (1 + __builtin_expf(-x)); }

UIF_DEVICE float activate(const Epilogue& epilogue, float x) {
  const Activation kind = epilogue.activation;
  const float first = epilogue.parameter[0], second = epilogue.parameter[1];
  if (kind == Activation::none) return x;
  if (kind == Activation::clamp) return clamp(x, first, second);
  if (kind == Activation::leaky_relu) return x < 0 ? x * first : x;
  if (kind == Activation::hardsigmoid) return clamp<float>(first * x + second, 0, 1);
  if (kind == Activation::hardswish) return x * clamp<float>(x * (1.0f / 6) + 0.5f, 0, 1);
  if (kind == Activation::gelu) return x * normal_cdf(x);

  // The rest share one exponential, since tanh x = 2 sigmoid(2x) - 1.
  const float square = x * x;
  const float slope = kind == Activation::gelu_tanh ? 1.59576912f + 0.0713548163f * square
                      : kind == Activation::tanh    ? 2
                                                    : 1;
  const float gate = sigmoid(slope * x);
  if (kind != Activation::tanh) return kind == Activation::sigmoid ? gate : x * gate;
  // Near zero that form cancels, and the series does not.
  return square < 0.01f ? x + x * square * (square * (2.0f / 15) - 1.0f / 3) : 2 * gate - 1;
}

UIF_DEVICE float requantize(const Epilogue& epilogue, Type type, float x) {
  const float low = type == Type::int8 ? -128 : 0;
  const float steps = x == x ? __builtin_rintf(x / epilogue.output_scale) : 0;
  return clamp(steps + epilogue.output_zero_point, low, low + 255);
}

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
    const Position position(problem, tile.row + row);
    result_row[row] = tile.batch_offset(result) + position.offset(result);
    residual_row[row] = tile.batch_offset(residual) + position.offset(residual);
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
      if (kIsInteger<T> && result.type == Type::int32) {
        u32 total = static_cast<i32>(sum);
        if (epilogue.bias) total += static_cast<const i32*>(epilogue.bias)[channel];
        if (residual.data) total += static_cast<const i32*>(residual.data)[from];
        static_cast<i32*>(result.data)[at] = clamp<i32>(total, epilogue.bounds[0], epilogue.bounds[1]);
        continue;
      }
      float value = sum * (epilogue.alpha * (kIsInteger<T> && epilogue.scale ? epilogue.scale[channel] : 1));
      if (epilogue.bias) value += load_as_float(epilogue.bias, epilogue.bias_type, channel);
      if (residual.data) value += epilogue.beta * load_as_float(residual.data, residual.type, from);
      value = activate(epilogue, value);
      if (result.type == Type::int8 || result.type == Type::uint8) {
        value = requantize(epilogue, result.type, value);
      }
      store_float(result.data, result.type, at, value);
    }
  }
};

}  // namespace uif::hip
