#include "ops/panels.h"

#include <algorithm>
#include <cstring>

#include "ops/copy.h"
#include "runtime/scratch.h"

namespace uif::ops {
namespace {

using kernels::KernelTable;

enum class Direction { pack, unpack };

// Each axis is given as (size, plain stride, packed stride).
template <class... Axes>
void transfer(const KernelTable& table, Direction direction, DType type, byte* plain, byte* packed,
              Axes... axes) {
  if (direction == Direction::pack) return copy(table, {plain, type}, {packed, type}, {axes...});
  copy(table, {packed, type}, {plain, type}, {CopyAxis{axes.size, axes.to_stride, axes.from_stride}...});
}

// Between `panels` panels' worth of `columns` columns each, and a packed form in which a column's elements
// are `element_stride` apart and its taps `tap_stride`.
struct Packed {
  byte* data;
  int64_t panel_stride, column_stride, tap_stride, element_stride;
};
void transfer_columns(const KernelTable& table, Direction direction, const PanelLayout& layout,
                      const View& plain, int64_t first, int64_t panels, int64_t columns,
                      const Packed& packed) {
  const Shape &shape = plain.shape, &strides = plain.strides;
  const bool run_spans_width = layout.run != shape[kChannel];
  const int64_t width_stride = run_spans_width ? shape[kChannel] * packed.element_stride : packed.tap_stride;
  const int64_t height_stride = run_spans_width ? packed.tap_stride : shape[kWidth] * packed.tap_stride;
  transfer(table, direction, plain.type, plain.data + first * strides[0], packed.data,
           CopyAxis{columns, strides[0], packed.column_stride},
           CopyAxis{panels, layout.width * strides[0], packed.panel_stride},
           CopyAxis{shape[kChannel], strides[kChannel], packed.element_stride},
           CopyAxis{shape[kWidth], strides[kWidth], width_stride},
           CopyAxis{shape[kHeight], strides[kHeight], height_stride},
           CopyAxis{shape[kDepth], strides[kDepth], shape[kHeight] * height_stride});
}

// Interleaved panels go by way of one row a column, in which each group of elements moves as one.
void transfer_interleaved(const KernelTable& table, Direction direction, const View& plain,
                          const Panels& panels) {
  const PanelLayout& layout = panels.layout;
  const int64_t size = size_of(layout.type), unit = layout.k_group * size,
                steps = layout.taps * layout.steps();
  const int64_t row_bytes = steps * unit;
  runtime::Scratch scratch;
  byte* rows = scratch.take(static_cast<size_t>(layout.width * row_bytes));
  const Packed packed{rows, 0, row_bytes, layout.steps() * unit, size};
  for (int64_t first = 0; first < plain.shape[0]; first += layout.width) {
    const int64_t columns = std::min(layout.width, plain.shape[0] - first);
    if (direction == Direction::pack) {
      // Padding must come to zero once the zero point is subtracted.
      for (int64_t j = 0; j < columns && layout.run % layout.k_group != 0; ++j) {
        std::memset(rows + j * row_bytes, panels.zero_points ? panels.zero_points[first + j] : 0, row_bytes);
      }
      transfer_columns(table, direction, layout, plain, first, 1, columns, packed);
    }
    transfer(table, direction, unit == 2 ? DType::i16 : DType::i32, rows,
             panels.data + first / layout.width * panels.stride, CopyAxis{columns, row_bytes, unit},
             CopyAxis{steps, unit, layout.step_bytes()});
    if (direction == Direction::unpack)
      transfer_columns(table, direction, layout, plain, first, 1, columns, packed);
  }
}

void transfer_panels(const KernelTable& table, Direction direction, const View& plain, const Panels& panels) {
  const PanelLayout& layout = panels.layout;
  if (plain.size() == 0) return;
  const int64_t whole = plain.shape[0] / layout.width, rest = plain.shape[0] % layout.width;
  byte* const last = panels.data + whole * panels.stride;
  if (rest > 0 && direction == Direction::pack)
    std::memset(last, 0, static_cast<size_t>(layout.panel_bytes()));
  if (layout.k_group > 1) return transfer_interleaved(table, direction, plain, panels);
  Packed packed{panels.data, panels.stride, size_of(layout.type), layout.run * layout.step_bytes(),
                layout.step_bytes()};
  if (whole > 0) transfer_columns(table, direction, layout, plain, 0, whole, layout.width, packed);
  packed.data = last;
  if (rest > 0) transfer_columns(table, direction, layout, plain, whole * layout.width, 1, rest, packed);
}

template <class From, class To>
void subtract_zero_points(const Panels& from, int64_t columns, const Panels& to) {
  const PanelLayout& layout = from.layout;
  const int64_t count = layout.width * layout.k_group, steps = layout.taps * layout.steps();
  for (int64_t first = 0, panel = 0; first < columns; first += layout.width, ++panel) {
    std::int16_t zeros[kernels::kMaxPanelVectors * kernels::kMaxLanes * 4];
    for (int64_t i = 0; i < count; ++i) {
      const int64_t column = first + i / layout.k_group;
      zeros[i] = static_cast<std::int16_t>(column < columns ? from.zero_points[column] : 0);
    }
    const From* __restrict in = reinterpret_cast<const From*>(from.data + panel * from.stride);
    To* __restrict out = reinterpret_cast<To*>(to.data + panel * to.stride);
    for (int64_t step = 0; step < steps; ++step, in += count, out += count) {
      for (int64_t i = 0; i < count; ++i)
        out[i] = static_cast<To>(static_cast<std::int16_t>(in[i] - zeros[i]));
    }
  }
}

template <class From>
void subtract_zero_points(const Panels& from, int64_t columns, const Panels& to) {
  switch (to.layout.type) {
    case DType::i8:
      return subtract_zero_points<From, std::int8_t>(from, columns, to);
    case DType::i16:
      return subtract_zero_points<From, std::int16_t>(from, columns, to);
    case DType::f32:
      return subtract_zero_points<From, float>(from, columns, to);
    default:
      return subtract_zero_points<From, double>(from, columns, to);
  }
}

}  // namespace

void pack(const KernelTable& table, const View& plain, const Panels& panels) {
  transfer_panels(table, Direction::pack, plain, panels);
}

void unpack(const KernelTable& table, const Panels& panels, const View& plain) {
  transfer_panels(table, Direction::unpack, plain, panels);
}

void widen(const KernelTable& table, const Panels& from, int64_t columns, const Panels& to) {
  const std::int32_t* zeros = from.zero_points;
  const DType type = from.layout.type;
  if (zeros && (type == to.layout.type || !std::equal(zeros + 1, zeros + columns, zeros))) {
    return type == DType::u8 ? subtract_zero_points<std::uint8_t>(from, columns, to)
                             : subtract_zero_points<std::int8_t>(from, columns, to);
  }
  copy(table, {from.data, type, {1, zeros ? zeros[0] : 0}}, {to.data, to.layout.type},
       {{from.layout.panel_bytes() / size_of(type), size_of(type), size_of(to.layout.type)},
        {divide_up(columns, from.layout.width), from.stride, to.stride}});
}

}  // namespace uif::ops
