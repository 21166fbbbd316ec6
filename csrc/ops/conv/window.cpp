#include "ops/conv/window.h"

#include <cstring>

#include "ops/copy.h"
#include "ops/engine.h"

namespace uif::ops {
namespace {

int64_t span(const Geometry& g, const Box& box, int axis) {
  return (box.size[axis + 1] - 1) * g.stride[axis] + (g.kernel[axis] - 1) * g.dilation[axis] + 1;
}

// The other way to hold an axis is to give each output its own taps.
int64_t staged_size(const Geometry& g, const Box& box, int axis) {
  return std::min(span(g, box, axis), box.size[axis + 1] * g.kernel[axis]);
}

int64_t first_input(const Job& job, const Box& box, int axis) {
  return box.begin[axis + 1] * job.geometry.stride[axis] - job.call.padding_before[axis];
}

void fill(const View& view, int value) {
  const int64_t pixel_bytes = view.shape[kChannel] * size_of(view.type);
  const bool unbroken = view.strides[kWidth] == pixel_bytes;
  const int64_t runs = unbroken ? 1 : view.shape[kWidth],
                run_bytes = unbroken ? view.shape[kWidth] * pixel_bytes : pixel_bytes;
  if (view.size() == 0) return;
  for (int64_t n = 0; n < view.shape[kBatch]; ++n) {
    for (int64_t d = 0; d < view.shape[kDepth]; ++d) {
      byte* row = view.data + n * view.strides[kBatch] + d * view.strides[kDepth];
      for (int64_t h = 0; h < view.shape[kHeight]; ++h, row += view.strides[kHeight]) {
        for (int64_t i = 0; i < runs; ++i)
          std::memset(row + i * view.strides[kWidth], value, static_cast<size_t>(run_bytes));
      }
    }
  }
}

struct Stager {
  const Job& job;
  const Box& box;
  int64_t repeats;

  // Settles one axis at a time: pads what lies outside the input, and narrows both views to the rest.
  void stage(const View& from, const View& to, int axis) const {
    if (axis == 3) {
      const auto along = [&](int i) { return CopyAxis{to.shape[i], from.strides[i], to.strides[i]}; };
      const int64_t size = size_of(to.type);
      return copy(job.table, {from.data, from.type, {1, from.quantization.zero_point}},
                  {to.data, to.type, to.quantization},
                  {{from.shape[kChannel], from.strides[kChannel], repeats * size},
                   {repeats, 0, size},
                   along(kWidth),
                   along(kHeight),
                   along(kDepth),
                   along(kBatch)});
    }
    const Geometry& g = job.geometry;
    const int64_t first = first_input(job, box, axis);
    if (to.shape[axis + 1] == span(g, box, axis)) return stage_run(from, to, axis, first, 1);
    for (int64_t tap = 0; tap < g.kernel[axis]; ++tap) {
      View part = to.slice(axis + 1, tap, box.size[axis + 1]);
      part.strides[axis + 1] *= g.kernel[axis];
      stage_run(from, part, axis, first + tap * g.dilation[axis], g.stride[axis]);
    }
  }

  // Place i of `to` takes input first + i * step.
  void stage_run(const View& from, const View& to, int axis, int64_t first, int64_t step) const {
    const int at = axis + 1;
    const auto places_before = [&](int64_t input) {
      return input <= first ? 0 : std::min(divide_up(input - first, step), to.shape[at]);
    };
    const int64_t begin = places_before(0), end = places_before(from.shape[at]);
    if (begin > 0) fill(to.slice(at, 0, begin), to.quantization.zero_point);
    if (end < to.shape[at]) fill(to.slice(at, end, to.shape[at] - end), to.quantization.zero_point);
    if (begin == end) return;
    View source = from.slice(at, first + begin * step, end - begin);
    if (end - begin > 1) source.strides[at] *= step;
    stage(source, to.slice(at, begin, end - begin), axis + 1);
  }
};

}  // namespace

int64_t staged_pixels(const Geometry& g, const Box& box) {
  return box.size[kBatch] * staged_size(g, box, 0) * staged_size(g, box, 1) * staged_size(g, box, 2);
}

bool find_window(const Job& job, const View& x, const Box& box, Window& window) {
  window = {x.slice(kBatch, box.begin[kBatch], box.size[kBatch]), job.geometry.stride, job.geometry.dilation};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t first = first_input(job, box, axis), size = span(job.geometry, box, axis);
    if (first < 0 || first + size > x.shape[axis + 1]) return false;
    window.view = window.view.slice(axis + 1, first, size);
  }
  return true;
}

Window stage_window(const Job& job, const View& x, const Box& box, DType type, int64_t repeats,
                    runtime::Scratch& scratch) {
  const Geometry& g = job.geometry;
  Window window{{}, g.stride, g.dilation};
  Shape shape{box.size[kBatch], 0, 0, 0, x.shape[kChannel] * repeats};
  for (int axis = 0; axis < 3; ++axis) {
    shape[axis + 1] = staged_size(g, box, axis);
    if (shape[axis + 1] != span(g, box, axis))
      window.stride[axis] = g.kernel[axis], window.dilation[axis] = 1;
  }
  Shape padded = shape;
  if (g.groups > 1) padded[kChannel] = spread_stride(shape[kChannel] * size_of(type)) / size_of(type);
  View& view = window.view = dense_view(nullptr, type, padded);
  view.shape = shape;
  view.quantization.zero_point = staged_zero_point(x.type, x.quantization.zero_point, type);
  // A run's last step may reach a few elements further, to meet zero weights.
  const int64_t bytes = view.strides[kBatch] * shape[kBatch], slack = 4;
  view.data = scratch.take(static_cast<size_t>(bytes + slack));
  std::memset(view.data + bytes, 0, slack);
  Stager{job, box, repeats}.stage(x.slice(kBatch, box.begin[kBatch], box.size[kBatch]), view, 0);
  return window;
}

}  // namespace uif::ops
