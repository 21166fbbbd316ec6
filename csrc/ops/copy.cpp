#include "ops/copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "ops/partition.h"
#include "runtime/registry.h"
#include "runtime/threads.h"

namespace uif::ops {
namespace {

using kernels::KernelTable;
using kernels::Rows;

constexpr int kMaxAxes = 8;

template <int Size>
void copy_elements(const byte* from, byte* to, CopyAxis outer, CopyAxis inner) {
  if (inner.size < outer.size && inner.size < 8) std::swap(inner, outer);
  for (int64_t i = 0; i < outer.size; ++i) {
    for (int64_t j = 0; j < inner.size; ++j) {
      std::memcpy(to + i * outer.to_stride + j * inner.to_stride,
                  from + i * outer.from_stride + j * inner.from_stride, Size);
    }
  }
}

void move_plane(const KernelTable& table, const byte* from, byte* to, int64_t size, CopyAxis outer,
                CopyAxis inner) {
  const int log2_size = size == 8 ? 3 : static_cast<int>(size / 2);
  if (inner.from_stride == size && inner.to_stride == size) {
    table.copy.move({from, outer.from_stride, to, outer.to_stride, outer.size, inner.size * size}, 1, 0, 0);
  } else if (outer.from_stride == size && inner.to_stride == size) {
    table.copy.transpose[log2_size]({from, inner.from_stride, to, outer.to_stride, inner.size, outer.size});
  } else {
    static constexpr decltype(&copy_elements<1>) kBySize[] = {copy_elements<1>, copy_elements<2>,
                                                              copy_elements<4>, copy_elements<8>};
    kBySize[log2_size](from, to, outer, inner);
  }
}

// Returns false where no single kernel makes this conversion.
bool convert_rows(const KernelTable& table, const CopySide& from, const CopySide& to, const Rows& rows) {
  const Quantization shift{1, from.quantization.zero_point - to.quantization.zero_point};
  if (from.type == DType::f32) {
    table.copy.from_float[static_cast<int>(to.type)](rows, to.quantization);
  } else if (to.type == DType::f32) {
    table.copy.to_float[static_cast<int>(from.type)](rows, from.quantization);
  } else if (is_8bit(from.type) && to.type == DType::i16) {
    table.copy.to_i16[from.type == DType::u8](rows, shift);
  } else if (is_8bit(from.type) && is_8bit(to.type)) {
    table.copy.shift_bytes(rows, shift);
  } else {
    return false;
  }
  return true;
}

// `inner` is the contiguous axis of `to`, if it has one, else of `from`.
void copy_plane(const KernelTable& table, const CopySide& from, const CopySide& to, CopyAxis outer,
                CopyAxis inner) {
  const int64_t from_size = size_of(from.type), to_size = size_of(to.type);
  if (from.type == to.type) return move_plane(table, from.data, to.data, to_size, outer, inner);
  const bool aligned = inner.from_stride == from_size && inner.to_stride == to_size;
  const Rows rows{from.data, outer.from_stride, to.data, outer.to_stride, outer.size, inner.size};
  if (aligned && convert_rows(table, from, to, rows)) return;

  // Two simpler copies through a buffer. A transpose is done in the narrower type.
  const bool convert_first = !aligned && outer.from_stride == from_size && to_size < from_size;
  alignas(64) byte buffer[8192];
  CopySide middle = convert_first || inner.to_stride != to_size ? to : from;
  if (aligned) middle = {nullptr, DType::f32};
  middle.data = buffer;
  const int64_t size = size_of(middle.type), capacity = int64_t{sizeof buffer} / size;
  const int64_t width =
      divide_up(inner.size, divide_up(inner.size, capacity / std::min<int64_t>(outer.size, 32)));
  const int64_t height = divide_up(outer.size, divide_up(outer.size, capacity / width));
  for (int64_t i = 0; i < outer.size; i += height) {
    for (int64_t j = 0; j < inner.size; j += width) {
      const int64_t h = std::min(height, outer.size - i), w = std::min(width, inner.size - j);
      const int64_t outer_stride = convert_first ? size : w * size,
                    inner_stride = convert_first ? h * size : size;
      CopySide source = from, target = to;
      source.data += i * outer.from_stride + j * inner.from_stride;
      target.data += i * outer.to_stride + j * inner.to_stride;
      CopyAxis first_outer{h, outer.from_stride, outer_stride},
          first_inner{w, inner.from_stride, inner_stride};
      if (convert_first) std::swap(first_outer, first_inner);
      copy_plane(table, source, middle, first_outer, first_inner);
      copy_plane(table, middle, target, {h, outer_stride, outer.to_stride},
                 {w, inner_stride, inner.to_stride});
    }
  }
}

// The axes that matter, neighbours merged, the source's nearest first.
class Axes {
 public:
  explicit Axes(std::initializer_list<CopyAxis> axes) {
    for (const CopyAxis& axis : axes) {
      if (axis.size == 1) continue;
      int i = count_++;
      for (; i > 0 && std::abs(axes_[i - 1].from_stride) > std::abs(axis.from_stride); --i)
        axes_[i] = axes_[i - 1];
      axes_[i] = axis;
    }
    for (int i = 0; i + 1 < count_;) {
      CopyAxis& axis = axes_[i];
      const CopyAxis& next = axes_[i + 1];
      if (next.from_stride == axis.from_stride * axis.size && next.to_stride == axis.to_stride * axis.size) {
        axis.size *= take(i + 1).size;
      } else {
        ++i;
      }
    }
  }

  int count() const { return count_; }
  CopyAxis& operator[](int i) { return axes_[i]; }

  CopyAxis take(int i) {
    const CopyAxis axis = axes_[i];
    for (--count_; i < count_; ++i) axes_[i] = axes_[i + 1];
    return axis;
  }

  // The axis with that stride on that side, or -1.
  int find(int64_t CopyAxis::* side, int64_t stride) const {
    for (int i = 0; i < count_; ++i) {
      if (axes_[i].*side == stride) return i;
    }
    return -1;
  }

 private:
  CopyAxis axes_[kMaxAxes];
  int count_ = 0;
};

// Uses `axes` up.
void copy_at_once(const KernelTable& table, const CopySide& from, const CopySide& to, Axes& axes) {
  const int64_t from_size = size_of(from.type), to_size = size_of(to.type);
  const auto take_nearest = [&](int preferred) {
    return axes.count() == 0 ? CopyAxis{1, from_size, to_size} : axes.take(std::max(preferred, 0));
  };
  const int dense_in_target = axes.find(&CopyAxis::to_stride, to_size);
  const CopyAxis inner =
      take_nearest(dense_in_target >= 0 ? dense_in_target : axes.find(&CopyAxis::from_stride, from_size));
  const CopyAxis outer = take_nearest(axes.find(&CopyAxis::from_stride, from_size));

  // Rows of one type, which packing copies by the thousand, go three axes at a time.
  const bool moves_rows =
      from.type == to.type && inner.from_stride == from_size && inner.to_stride == to_size;
  const CopyAxis planes = moves_rows ? take_nearest(0) : CopyAxis{};

  int64_t index[kMaxAxes] = {};
  CopySide source = from, target = to;
  for (;;) {
    if (moves_rows) {
      table.copy.move(
          {source.data, outer.from_stride, target.data, outer.to_stride, outer.size, inner.size * to_size},
          planes.size, planes.from_stride, planes.to_stride);
    } else {
      copy_plane(table, source, target, outer, inner);
    }
    int i = 0;
    for (; i < axes.count() && index[i] + 1 == axes[i].size; ++i) {
      source.data -= index[i] * axes[i].from_stride;
      target.data -= index[i] * axes[i].to_stride;
      index[i] = 0;
    }
    if (i == axes.count()) return;
    ++index[i];
    source.data += axes[i].from_stride;
    target.data += axes[i].to_stride;
  }
}

// A copy of more elements could keep an interrupt waiting.
constexpr int64_t kUncheckedElements = 2 << 20;

void copy_in_halves(const KernelTable& table, CopySide from, CopySide to, Axes axes, int64_t elements) {
  runtime::check_interrupt();
  if (elements <= kUncheckedElements) return copy_at_once(table, from, to, axes);
  // The axis that reaches furthest on its nearer side: cutting that leaves the longest runs on both.
  const auto reach = [&](int i) {
    return (axes[i].size - 1) * (1 + std::min(std::abs(axes[i].from_stride), std::abs(axes[i].to_stride)));
  };
  int cut = 0;
  for (int i = 1; i < axes.count(); ++i) cut = reach(i) > reach(cut) ? i : cut;
  CopyAxis& axis = axes[cut];
  const int64_t size = axis.size, half = size < 256 ? size / 2 : size / 128 * 64, others = elements / size;
  axis.size = half;
  copy_in_halves(table, from, to, axes, half * others);
  from.data += half * axis.from_stride, to.data += half * axis.to_stride;
  axis.size = size - half;
  copy_in_halves(table, from, to, axes, axis.size * others);
}

}  // namespace

void copy(const KernelTable& table, const CopySide& from, const CopySide& to,
          std::initializer_list<CopyAxis> all_axes) {
  for (const CopyAxis& axis : all_axes) {
    if (axis.size == 0) return;
  }
  int64_t elements = 1;
  for (const CopyAxis& axis : all_axes) elements *= axis.size;
  Axes axes(all_axes);
  if (elements > kUncheckedElements) return copy_in_halves(table, from, to, axes, elements);
  copy_at_once(table, from, to, axes);
}

void copy(const KernelTable& table, const View& from, const View& to) {
  const auto axis = [&](int i) { return CopyAxis{to.shape[i], from.strides[i], to.strides[i]}; };
  copy(table, {from.data, from.type, from.quantization}, {to.data, to.type, to.quantization},
       {axis(4), axis(3), axis(2), axis(1), axis(0)});
}

void parallel_copy(const View& from, const View& to) {
  const KernelTable& table = runtime::active_kernels();
  const int threads = threads_for(static_cast<double>(to.size()) * speed().move_cost);
  if (threads == 1) {
    runtime::check_interrupt();
    return copy(table, from, to);
  }
  // The outermost axis that is long enough to share, else the longest.
  auto axis =
      std::find_if(to.shape.begin(), to.shape.end(), [&](int64_t size) { return size >= 16 * threads; });
  if (axis == to.shape.end()) axis = std::max_element(to.shape.begin(), to.shape.end());
  const int i = static_cast<int>(axis - to.shape.begin());
  const Cuts cuts{*axis, 1, std::min<int64_t>(*axis, threads)};
  runtime::parallel_for(cuts.parts, threads, [&](int64_t part) {
    copy(table, from.slice(i, cuts.begin(part), cuts.size(part)),
         to.slice(i, cuts.begin(part), cuts.size(part)));
  });
}

}  // namespace uif::ops
