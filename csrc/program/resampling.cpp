#include "program/resampling.h"

#include <numeric>

#include "program/moves.h"

namespace uif::program {
namespace {

Tensor resample_image(Run& run, Role role, const Tensor& x, const std::vector<Resampling>& axes,
                      bool blends) {
  Sizes shape = x.shape;
  for (const Resampling& each : axes) shape[each.axis] = each.size;
  const Tensor source = channels_last(run, x);
  Tensor out = run.allocate(role, x.type, shape, channels_last_order(x.rank()));
  if (out.size() == 0) return out;
  run.launch("", [&] {
    ops::tensor::ResizeAxes tables;
    const auto table_of = [&](int axis) -> ops::tensor::ResizeAxis& { return tables[3 - x.rank() + axis]; };
    for (int axis = 2; axis < x.rank(); ++axis) {
      table_of(axis).sources.resize(static_cast<size_t>(x.shape[axis]));
      std::iota(table_of(axis).sources.begin(), table_of(axis).sources.end(), 0);
      table_of(axis).weights.assign(table_of(axis).sources.size(), 1);
    }
    for (const Resampling& each : axes) table_of(each.axis) = each.table();
    (blends ? ops::tensor::resize_weighted : ops::tensor::resize_nearest)(source.image(), out.image(),
                                                                          tables);
  });
  return out;
}

}  // namespace

Tensor resample(Run& run, const Tensor& x, const std::vector<Resampling>& axes, bool blends) {
  if (axes.empty()) return x;
  if (blends) require_type(x, Type::f32);
  bool is_image = x.rank() <= 5;
  for (const Resampling& each : axes) {
    if (x.shape[each.axis] == 0 && each.size > 0)
      fail({"axis ", each.axis, " is empty: it has nothing to repeat"});
    is_image &= each.axis >= 2;
  }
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
