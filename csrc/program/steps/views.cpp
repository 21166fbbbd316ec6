// Steps that look at data another way. They copy only where no strides can express the result.
#include "program/kinds.h"
#include "program/moves.h"
#include "program/reduction.h"

namespace uif::program {
namespace {

Sizes resolved_shape(const Tensor& x, const Sizes& given, bool allow_zero) {
  Sizes shape = given;
  // Sizes that are copied cancel, so that an empty batch leaves the free size decided.
  double elements = 1, fixed = 1;
  for (int axis = 0; axis < std::max(x.rank(), shape.size()); ++axis) {
    if (axis < shape.size() && shape[axis] == 0 && !allow_zero) {
      if (axis >= x.rank()) fail({"a 0 in ", given, " copies the size of an axis that the input lacks"});
      shape[axis] = x.shape[axis];
      continue;
    }
    if (axis < x.rank()) elements *= static_cast<double>(x.shape[axis]);
    if (axis < shape.size() && shape[axis] != -1) fixed *= static_cast<double>(shape[axis]);
  }
  if (std::count(shape.begin(), shape.end(), -1) == 1 && fixed >= 1) {
    const auto size = static_cast<int64_t>(elements / fixed);
    if (static_cast<double>(size) * fixed == elements) *std::find(shape.begin(), shape.end(), -1) = size;
  }
  return shape;
}

const Kind kReshape("reshape", [](const Parameter& p) -> Work {
  return [allow_zero = p["allow_zero"].flag()](Run& run) {
    const Tensor& x = run.input(0);
    run.give(reshape(run, x, resolved_shape(x, read_integers(run.input(1)), allow_zero)));
  };
});

const Kind kFlatten("flatten", [](const Parameter& p) -> Work {
  return [axis = p["axis"].integer()](Run& run) {
    const Tensor& x = run.input(0);
    const int cut = axis == x.rank() ? x.rank() : axis_index(axis, x.rank());
    run.give(reshape(run, x, {product_of(x.shape.part(0, cut)), product_of(x.shape.part(cut, x.rank()))}));
  };
});

const Kind kSqueeze("squeeze", [](Run& run) {
  const Tensor& x = run.input(0);
  Sizes axes = read_integers(run.optional(1));
  for (int64_t& axis : axes) axis = axis_index(axis, x.rank());
  for (int axis = 0; !run.optional(1) && axis < x.rank(); ++axis) {
    if (x.shape[axis] == 1) axes.push_back(axis);
  }
  run.give(reshape(run, x, without_axes(x.shape, axes)));
});

const Kind kUnsqueeze("unsqueeze", [](Run& run) {
  const Tensor& x = run.input(0);
  Sizes axes = read_integers(run.input(1)), shape = x.shape;
  check_rank(x.rank() + axes.size());
  for (int64_t& axis : axes) axis = axis_index(axis, x.rank() + axes.size());
  std::sort(axes.begin(), axes.end());
  if (std::adjacent_find(axes.begin(), axes.end()) != axes.end())
    fail({"axes=", axes, " names an axis twice"});
  for (const int64_t axis : axes) shape.insert(axis, 1);
  run.give(reshape(run, x, shape));
});

const Kind kTranspose("transpose", [](const Parameter& p) -> Work {
  return [reverses = !p["order"], given = p["order"].integers()](Run& run) {
    const Tensor& x = run.input(0);
    Sizes order = reverses ? plain_order(x.rank()) : given;
    if (reverses) std::reverse(order.begin(), order.end());
    run.give(x.transposed(order));
  };
});

const Kind kExpand("expand", [](Run& run) {
  const Tensor& x = run.input(0);
  const Sizes shape = broadcast_shapes(x.shape, read_integers(run.input(1)));
  run.check_size(x.type, shape);
  run.give(x.broadcast(shape));
});

Tensor slice_axis(const Tensor& x, int axis, int64_t start, int64_t end, int64_t step) {
  if (step == 0) fail({"a step of 0 never ends"});
  const int64_t size = x.shape[axis];
  if (size == 0) return x;
  // Exporters write the largest integer for "to the end" in either direction.
  if (step < 0 && (end == INT32_MAX || end == INT64_MAX)) end = INT64_MIN;
  step = std::clamp(step, -size, size);
  const int64_t back = step < 0;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, size - back);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, -back, size - back);
  const int64_t distance = back ? start - end : end - start;
  return x.sliced(axis, start, distance > 0 ? ops::divide_up(distance, std::abs(step)) : 0, step);
}

const Kind kSlice("slice", [](Run& run) {
  Tensor x = run.input(0);
  const Sizes starts = read_integers(run.input(1)), ends = read_integers(run.input(2));
  Sizes axes = read_integers(run.optional(3)), steps = read_integers(run.optional(4));
  if (axes.empty()) axes = plain_order(starts.size());
  if (steps.empty()) steps.resize(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail(
        {"starts=", starts, ", ends=", ends, ", axes=", axes, " and steps=", steps, " must be equally long"});
  for (int i = 0; i < axes.size(); ++i)
    x = slice_axis(x, axis_index(axes[i], x.rank()), starts[i], ends[i], steps[i]);
  run.give(std::move(x));
});

const Kind kSplit("split", [](const Parameter& p) -> Work {
  return [given = p["axis"].integer()](Run& run) {
    const Tensor& x = run.input(0);
    const int axis = axis_index(given, x.rank()), parts = run.outputs();
    const int64_t size = x.shape[axis];
    Sizes lengths = read_integers(run.optional(1));
    for (int part = 0, count = lengths.empty() ? parts : 0; part < count; ++part) {
      const int64_t most = ops::divide_up(size, parts);
      lengths.push_back(std::clamp<int64_t>(size - most * part, 0, most));
    }
    int64_t first = 0;
    int part = 0;
    for (; part < lengths.size() && lengths[part] >= 0 && lengths[part] <= size - first;
         first += lengths[part++])
      run.give(x.sliced(axis, first, lengths[part]), part);
    if (first != size || part != parts || lengths.size() != parts)
      fail({"cannot split ", size, " into ", lengths, " for ", parts, " outputs"});
  };
});

const Kind kTile("tile", [](Run& run) {
  const Tensor& x = run.input(0);
  const Sizes repeats = read_integers(run.input(1));
  if (repeats.size() != x.rank()) fail({"repeats=", repeats, " must have ", x.rank(), " entries"});
  Sizes spaced, repeated, shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    spaced = spaced + Sizes{1, x.shape[axis]};
    repeated = repeated + Sizes{repeats[axis], x.shape[axis]};
  }
  run.check_size(x.type, repeated);
  for (int axis = 0; axis < x.rank(); ++axis) shape.push_back(repeats[axis] * x.shape[axis]);
  run.give(reshape(run, reshape(run, x, spaced).broadcast(repeated), shape));
});

// Between (n, depth * block^2, h, w) and (n, depth, h * block, w * block).
const Kind kBlocks("rearrange_blocks", [](const Parameter& p) -> Work {
  const int64_t block = p["block"].integer();
  if (block < 1 || block >= 1 << 15) fail({"blocksize=", block, " must be from 1 to 32767"});
  return [block, depth_first = p["depth_first"].flag(), to_space = p["to_space"].flag()](Run& run) {
    const Tensor& x = run.input(0);
    if (x.rank() != 4) fail({"expected a batch, channels, a height and a width"});
    const int64_t n = x.shape[0], depth = x.shape[1] / (to_space ? block * block : 1);
    const int64_t h = x.shape[2] / (to_space ? 1 : block), w = x.shape[3] / (to_space ? 1 : block);
    const Sizes deep =
        depth_first ? Sizes{n, depth, block, block, h, w} : Sizes{n, block, block, depth, h, w};
    const Sizes order = depth_first ? Sizes{0, 1, 4, 2, 5, 3} : Sizes{0, 3, 4, 1, 5, 2};
    if (to_space) {
      const Tensor blocks = reshape(run, x, deep);  // This refuses sizes that would overflow below.
      run.give(reshape(run, blocks.transposed(order), {n, depth, h * block, w * block}));
    } else {
      const Tensor blocks = reshape(run, x, {n, depth, h, block, w, block});
      run.give(reshape(run, blocks.transposed(inverse(order)), {n, depth * block * block, h, w}));
    }
  };
});

}  // namespace
}  // namespace uif::program
