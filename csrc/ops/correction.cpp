#include "ops/correction.h"

#include <algorithm>
#include <cstring>

#include "ops/copy.h"
#include "ops/engine.h"
#include "ops/product.h"
#include "runtime/interrupt.h"

namespace uif::ops {
namespace {

constexpr int64_t kWord = 4, kRows = kernels::kCorrectionRows;

// Of a word of four weights, the bytes that must move to the correction.
std::uint32_t saturating_part(std::uint32_t word) {
  const auto weight = [word](int i) { return static_cast<std::int8_t>(word >> 8 * i); };
  const auto saturates = [&](int i) { return static_cast<unsigned>(weight(i) + weight(i + 1) + 128) > 256; };
  return word & ((saturates(0) ? 0xff00u : 0) | (saturates(2) ? 0xff000000u : 0));
}

std::uint32_t* column_of(const Panels& panels, int64_t column) {
  return reinterpret_cast<std::uint32_t*>(panels.data + column / panels.layout.width * panels.stride) +
         column % panels.layout.width;
}

// Writes rows [first, first + count) of the left operand as [step][row] words of unsigned bytes.
void transpose_rows(const kernels::KernelTable& table, const PanelLayout& layout, const Left& left,
                    int64_t first, int64_t count, byte* to) {
  const Matrix& a = left.matrix;
  const int64_t run_bytes = layout.steps() * kWord, steps = layout.taps * layout.steps();
  const byte* rows = a.data + first * a.row_stride;
  int64_t stride = a.row_stride;
  runtime::Scratch scratch;
  if (left.row_offsets || a.type != DType::u8 || a.column_stride != 1 || layout.run != run_bytes) {
    stride = spread_stride(steps * kWord);
    byte* gathered = scratch.take(static_cast<size_t>(count * stride));
    if (!left.row_offsets) {
      const std::int32_t zero_point = a.quantization.zero_point;
      copy(table, {const_cast<byte*>(rows), a.type, {1, zero_point}},
           {gathered, DType::u8, {1, staged_zero_point(a.type, zero_point, DType::u8)}},
           {{layout.run, a.column_stride, 1}, {count, a.row_stride, stride}});
    }
    // Neighbouring outputs are evenly spaced up to the end of an image's row.
    for (int64_t i = 0, even; left.row_offsets && i < count; i += even) {
      const int64_t* offsets = left.row_offsets + first + i;
      const int64_t apart = i + 1 < count ? offsets[1] - offsets[0] : 0;
      for (even = 1; i + even < count && offsets[even] == offsets[0] + even * apart;) ++even;
      for (int64_t tap = 0; tap < layout.taps; ++tap) {
        table.copy.move({a.data + offsets[0] + left.tap_offsets[tap], apart,
                         gathered + i * stride + tap * run_bytes, stride, even, run_bytes},
                        1, 0, 0);
      }
    }
    rows = gathered;
  }
  table.copy.transpose[2]({rows, stride, to, kRows * kWord, count, steps});
}

}  // namespace

bool Correction::take_from(const Panels& panels, int64_t groups, int64_t columns) {
  const int64_t width = panels.layout.width, steps = panels.layout.taps * panels.layout.steps();
  const int64_t all_columns = groups * round_up(columns, width);
  // As shares of this engine's time: what widening would add, less the transposes that any correction needs.
  const double widening = 1.33 * static_cast<double>(divide_up(panels.layout.run, 2)) /
                              static_cast<double>(2 * panels.layout.steps()) -
                          1;
  const double allowance = widening - 3.5 / static_cast<double>(steps) -
                           (panels.layout.taps > 1 ? 6 : 3) / static_cast<double>(columns);
  const double most = std::max(allowance, 0.0) / 1.3 * static_cast<double>(groups * columns * steps);
  std::vector<kernels::CorrectionTerm> terms;
  std::vector<size_t> begins{0};
  for (int64_t column = 0; column < all_columns; ++column) {
    runtime::check_interrupt();
    const std::uint32_t* words = column_of(panels, column);
    for (int64_t step = 0; step < steps; ++step) {
      const std::uint32_t part = saturating_part(words[step * width]);
      if (part != 0)
        terms.push_back({static_cast<std::int32_t>(column), static_cast<std::int32_t>(step), part});
    }
    if (static_cast<double>(terms.size()) > most) return false;
    begins.push_back(terms.size());
  }
  terms_.assign(terms.begin(), terms.end());
  begins_ = std::move(begins);
  // Each term's bytes are cleared by the same toggle that restores them.
  put_back(panels);
  return true;
}

void Correction::put_back(const Panels& panels) const {
  for (const kernels::CorrectionTerm& term : terms_)
    column_of(panels, term.column)[term.step * panels.layout.width] ^= term.weights;
}

void Correction::multiply(const kernels::KernelTable& table, const kernels::Engine& engine,
                          const PanelLayout& layout, const Left& left, int64_t first, int64_t columns,
                          const std::int32_t* start, byte* sums, int64_t stride) const {
  constexpr int64_t kColumns = 32;
  runtime::Scratch scratch;
  byte* a = scratch.take(static_cast<size_t>(layout.taps * layout.steps() * kRows * kWord));
  byte* block = scratch.take(kColumns * kRows * kWord);
  const int64_t height = round_up(divide_up(left.rows, divide_up(left.rows, kRows)), engine.lanes);
  for (int64_t row = 0; row < left.rows; row += height) {
    if (row > 0) runtime::check_interrupt();
    const int64_t rows = std::min(height, left.rows - row);
    transpose_rows(table, layout, left, row, rows, a);
    for (int64_t j = 0; j < columns; j += kColumns) {
      const int64_t count = std::min(kColumns, columns - j);
      const auto begin = [&](int64_t column) {
        return terms_.data() + begins_[static_cast<size_t>(first + column)];
      };
      engine.multiply_correction(
          {a, rows, first + j, count, begin(j), begin(j + count), start ? start + j : nullptr, block});
      table.copy.transpose[2]({block, kRows * kWord, sums + row * stride + j * kWord, stride, count, rows});
    }
  }
}

}  // namespace uif::ops
