#include "program/kinds.h"
#include "program/moves.h"
#include "program/resampling.h"

namespace uif::program {
namespace {

enum class Mode { constant, reflect, edge, wrap };

ops::tensor::ResizeAxis sources(const Run& run, Mode mode, int64_t size, int64_t before, int64_t length) {
  const int64_t period = mode == Mode::wrap ? size : std::max<int64_t>(2 * size - 2, 1);
  ops::tensor::ResizeAxis table = reserve_table(run, length, 1, false);
  ops::tensor::in_turn(-before, length - before, [&](int64_t place) {
    int64_t source = std::clamp<int64_t>(place, 0, size - 1);
    if (source != place && mode != Mode::edge) source = (place % period + period) % period;
    table.sources.push_back(source < size ? source : period - source);
  });
  return table;
}

Tensor surround(Run& run, const Tensor& x, const Sizes& shape, const Sizes& before, const Tensor& fill) {
  Tensor out = run.allocate(Role::result, x.type, shape, x.order()), inside = out;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] == x.shape[axis]) continue;
    const int64_t end = before[axis] + x.shape[axis];
    copy(run, fill, inside.sliced(axis, 0, before[axis]));
    copy(run, fill, inside.sliced(axis, end, shape[axis] - end));
    inside = inside.sliced(axis, before[axis], x.shape[axis]);
  }
  copy(run, x, inside);
  return out;
}

const Kind kPad("pad", [](const Parameter& p) -> Work {
  return [mode = p["mode"].choice<Mode>({"constant", "reflect", "edge", "wrap"})](Run& run) {
    constexpr int64_t kFar = int64_t{1} << 60, kZero = 0;
    Tensor x = run.input(0);
    const Sizes pads = read_integers(run.input(1));
    const Sizes axes = run.optional(3) ? read_integers(run.input(3)) : plain_order(x.rank());
    if (pads.size() != 2 * axes.size())
      fail({"pads=", pads, " must have two entries for each of ", axes.size(), " axes"});
    Sizes before(x.rank()), after(x.rank()), shape = x.shape;
    for (int i = 0; i < axes.size(); ++i) {
      before[axis_index(axes[i], x.rank())] = std::clamp(pads[i], -kFar, kFar);
      after[axis_index(axes[i], x.rank())] = std::clamp(pads[axes.size() + i], -kFar, kFar);
    }
    for (int axis = 0; axis < x.rank(); ++axis) shape[axis] += before[axis] + after[axis];
    run.check_size(x.type, shape);

    std::vector<Resampling> padded;
    for (int axis = 0; axis < x.rank(); ++axis) {  // A negative pad crops.
      const int64_t first = std::clamp<int64_t>(-before[axis], 0, x.shape[axis]), length = shape[axis];
      const int64_t size = std::max<int64_t>(x.shape[axis] - first + std::min<int64_t>(after[axis], 0), 0);
      const int64_t border = before[axis] = std::clamp<int64_t>(before[axis], 0, length - size);
      x = x.sliced(axis, first, size);
      if (length > size)
        padded.push_back({axis, length, [=, &run] { return sources(run, mode, size, border, length); }});
    }
    if (mode != Mode::constant || padded.empty()) return run.give(resample(run, x, padded, false));
    const Tensor fill = run.optional(2) ? reshape(run, run.input(2), {}) : Tensor::scalar(x.type, &kZero);
    run.give(surround(run, x, shape, before, fill));
  };
});

}  // namespace
}  // namespace uif::program
