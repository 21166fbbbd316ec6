#include "program/resampling.h"

#include "program/moves.h"

namespace uif::program {
namespace {

ops::tensor::ResizeAxis unchanged(const Run& run, int64_t size, bool blends) {
  ops::tensor::ResizeAxis table = reserve_table(run, size, 1, blends);
  ops::tensor::in_turn(0, size, [&](int64_t cell) {
    table.sources.push_back(cell);
    if (blends) table.weights.push_back(1);
  });
  return table;
}

Tensor resample_image(Run& run, Role role, const Tensor& x, const std::vector<Resampling>& axes,
                      bool blends) {
  Sizes shape = x.shape;
  for (const Resampling& each : axes) shape[each.axis] = each.size;
  const Tensor source = channels_last(run, x);
  Tensor out = run.allocate(role, x.type, shape, channels_last_order(x.rank()));
  run.launch("", [&] {
    ops::tensor::ResizeAxes tables;
    for (int axis = 2; axis < x.rank(); ++axis) {
      const auto change =
          std::find_if(axes.begin(), axes.end(), [&](const Resampling& each) { return each.axis == axis; });
      tables[3 - x.rank() + axis] =
          change == axes.end() ? unchanged(run, x.shape[axis], blends) : change->table();
    }
    (blends ? ops::tensor::resize_weighted : ops::tensor::resize_nearest)(source.image(), out.image(),
                                                                          tables);
  });
  return out;
}

}  // namespace

ops::tensor::ResizeAxis reserve_table(const Run& run, int64_t size, int64_t taps, bool blends) {
  run.check_size(Type::i32, {size, taps, blends ? 3 : 2});  // A source takes two words, and a weight one.
  ops::tensor::ResizeAxis table{taps, {}, {}};
  table.sources.reserve(static_cast<size_t>(size * taps));
  if (blends) table.weights.reserve(static_cast<size_t>(size * taps));
  return table;
}

Tensor resample(Run& run, const Tensor& x, const std::vector<Resampling>& axes, bool blends) {
  if (axes.empty()) return x;
  if (blends) require_type(x, Type::f32);
  bool is_image = x.rank() <= 5;
  Sizes shape = x.shape;
  for (const Resampling& each : axes) {
    if (x.shape[each.axis] == 0 && each.size > 0)
      fail({"axis ", each.axis, " is empty: it has nothing to repeat"});
    is_image &= each.axis >= 2;
    shape[each.axis] = each.size;
  }
  if (shape.contains(0)) return run.allocate(Role::result, x.type, shape);
  if (is_image) return resample_image(run, Role::result, x, axes, blends);

  Tensor result = x;
  for (const Resampling& each : axes) {  // Any axis can play the one spatial axis of a channels-last image.
    const Sizes before = result.shape.part(0, each.axis), after = result.shape.part(each.axis + 1, x.rank());
    const Tensor rows =
        contiguous(run, result, {product_of(before), result.shape[each.axis], product_of(after)});
    const Tensor image = resample_image(run, Role::temporary, rows.transposed({0, 2, 1}),
                                        {{2, each.size, each.table}}, blends);
    result = reshape(run, image.transposed({0, 2, 1}), before + Sizes{each.size} + after);
  }
  return result;
}

}  // namespace uif::program
