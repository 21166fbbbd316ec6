#include "program/arithmetic.h"
#include "program/kinds.h"
#include "program/moves.h"
#include "program/reduction.h"

namespace uif::program {
namespace {

// Without a list of axes, those from `first_axis` on; without that too, none.
const Kind kReduce("reduce", [](const Parameter& p) -> Work {
  const auto reduction = p["reduction"].choice<Reduction>(
      {"mean", "sum", "max", "min", "product", "l1", "l2", "sum_of_squares", "log_sum", "log_sum_exp"});
  const int64_t first_axis = p["first_axis"] ? std::clamp<int64_t>(p["first_axis"].integer(), 0, 64) : 64;
  return [reduction, first_axis, keeps = p["keeps_axes"].flag()](Run& run) {
    const Tensor& x = run.input(0);
    Sizes axes;
    for (const int64_t axis : read_integers(run.optional(1))) {
      if (!axes.contains(axis_index(axis, x.rank()))) axes.push_back(axis_index(axis, x.rank()));
    }
    if (axes.empty()) axes = axes_from(static_cast<int>(first_axis), x.rank());
    // ONNX leaves an empty mean open. It is 0 in ONNX Runtime, and exported embedding bags rely on that.
    const bool is_empty_mean = reduction == Reduction::mean && x.size() == 0;
    Tensor result = reduce(run, Role::dense_result, is_empty_mean ? Reduction::sum : reduction, x, axes);
    run.give(keeps ? std::move(result) : reshape(run, result, without_axes(x.shape, axes)));
  };
});

const Kind kArgMax("arg_max", [](const Parameter& p) -> Work {
  return [given = p["axis"].integer(), keeps = p["keeps_axes"].flag(), last = p["last"].flag(),
          smallest = p["smallest"].flag()](Run& run) {
    const Tensor x = cast(run, Role::temporary, run.input(0), widened(run.input(0).type));
    const int axis = axis_index(given, x.rank());
    if (x.shape[axis] == 0)
      fail({"axis ", axis, " is empty, so it has no ", smallest ? "smallest" : "largest", " value"});
    const Stacked source = stack_up(run, x, {axis});
    Sizes shape = x.shape;
    shape[axis] = 1;
    Tensor out = run.allocate(Role::dense_result, Type::i64, shape, source.order);
    run.launch("", [&] { find_extreme(x.type, source.stack, smallest, last, out.as<int64_t>()); });
    run.give(keeps ? std::move(out) : reshape(run, out, without_axes(shape, {axis})));
  };
});

}  // namespace
}  // namespace uif::program
