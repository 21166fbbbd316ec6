#include "program/reduction.h"

#include <cfloat>
#include <cmath>

#include "program/arithmetic.h"
#include "program/moves.h"

namespace uif::program {
namespace {

Sizes with_ones(Sizes shape, const Sizes& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

// The maximum or minimum of no values is the far end of the type.
Tensor extreme_of_nothing(Run& run, Role role, Type type, const Sizes& shape, bool is_maximum) {
  const auto bits = static_cast<int>(8 * facts(type).size);
  const std::uint64_t ones = type == Type::boolean ? 1 : ~std::uint64_t{0} >> (64 - bits);
  const std::uint64_t highest = facts(type).kind == 'i' ? ones >> 1 : ones;
  const std::uint64_t whole = is_maximum ? ones - highest : highest;
  const double real = is_maximum ? -HUGE_VAL : HUGE_VAL;
  const Tensor value = is_real(type) ? Tensor::scalar(Type::f64, &real) : Tensor::scalar(Type::u64, &whole);
  return copy(run, cast(run, Role::temporary, value, type), run.allocate(role, type, shape));
}

Tensor reduce_plainly(Run& run, Role role, Reduction reduction, const Tensor& x, const Sizes& axes) {
  const Sizes shape = with_ones(x.shape, axes);
  const Stacked wide = stack_up(run, cast(run, Role::temporary, x, widened(x.type)), axes);
  const bool is_extreme = reduction == Reduction::max || reduction == Reduction::min;
  if (is_extreme && wide.stack.n == 0)
    return extreme_of_nothing(run, role, x.type, shape, reduction == Reduction::max);
  const Function function = is_extreme ? (reduction == Reduction::max ? Function::max : Function::min)
                            : reduction == Reduction::product ? Function::mul
                                                              : Function::add;
  Tensor out = run.allocate(Role::temporary, wide.tensor.type, shape, wide.order);
  run.launch("", [&] { fold(function, out.type, wide.stack, out.data()); });
  if (reduction == Reduction::mean) {
    const Tensor count = cast(run, Role::temporary, Tensor::scalar(Type::i64, &wide.stack.n), out.type);
    out = binary(run, Role::temporary, Function::div, out, count);
  }
  return cast(run, role, out, x.type);
}

Tensor as_real(Run& run, const Tensor& x) {
  return is_real(x.type) ? x : cast(run, Role::temporary, x, Type::f64);
}

Role role_before_cast(Role role, const Tensor& x) { return is_real(x.type) ? role : Role::temporary; }

// The largest value is taken out first, so that no power overflows. An infinite one counts as finite there.
Tensor log_sum_exp(Run& run, Role role, const Tensor& x, const Sizes& axes) {
  const Intermediates with{run};
  const double highest = x.type == Type::f64 ? DBL_MAX : FLT_MAX;
  const Tensor largest = with(Reduction::max, x, axes);
  const Tensor top = with(Function::min, with(Function::max, largest, -highest), highest);
  const Tensor powers = with(Function::exp, with(Function::sub, x, top));
  const Tensor sum = with(Reduction::sum, powers, axes);
  return binary(run, role, Function::add, with(Function::log, sum), top);
}

}  // namespace

Tensor Intermediates::operator()(Function function, const Tensor& x) const {
  return unary(run, Role::temporary, function, x);
}

Tensor Intermediates::operator()(Function function, const Tensor& x, const Tensor& y) const {
  return binary(run, Role::temporary, function, x, y);
}

Tensor Intermediates::operator()(Function function, const Tensor& x, double y) const {
  return (*this)(function, x, cast(run, Role::temporary, Tensor::scalar(Type::f64, &y), x.type));
}

Tensor Intermediates::operator()(Reduction reduction, const Tensor& x, const Sizes& axes) const {
  return reduce(run, Role::temporary, reduction, x, axes);
}

Sizes axes_from(int first, int rank) { return plain_order(rank).part(std::min(first, rank), rank); }

Sizes without_axes(const Sizes& shape, const Sizes& axes) {
  Sizes kept;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (!axes.contains(axis)) kept.push_back(shape[axis]);
  }
  return kept;
}

Stacked stack_up(Run& run, const Tensor& x, const Sizes& axes) {
  Sizes order = x.order();
  // A batch goes outermost, where a batch of one is, so that its size changes no sum's order.
  if (const auto batch = std::find(order.begin(), order.end(), 0); batch != order.end() && !axes.contains(0))
    std::rotate(order.begin(), batch, batch + 1);
  const auto is_reduced = [&](int64_t axis) { return axes.contains(axis); };
  const auto first = std::find_if(order.begin(), order.end(), is_reduced);
  const auto last = std::is_partitioned(first, order.end(), is_reduced)
                        ? first + axes.size()
                        : std::stable_partition(first, order.end(), is_reduced);
  int64_t sizes[] = {1, 1, 1};
  for (auto axis = order.begin(); axis != order.end(); ++axis)
    sizes[(axis >= first) + (axis >= last)] *= x.shape[*axis];
  Tensor tensor = x;
  if (!x.has_strides(Tensor::dense(x.type, x.shape, order).strides))
    tensor = copy(run, x, run.allocate(Role::temporary, x.type, x.shape, order));
  const int64_t stride = sizes[2] * x.item_size();
  const ops::tensor::Stack stack{tensor.data(), sizes[0], sizes[1], sizes[2], sizes[1] * stride, stride};
  return {std::move(tensor), std::move(order), stack};
}

Tensor reduce(Run& run, Role role, Reduction reduction, const Tensor& x, const Sizes& axes) {
  if (reduction == Reduction::l1)
    return reduce(run, role, Reduction::sum, unary(run, Role::temporary, Function::abs, x), axes);
  if (reduction == Reduction::sum_of_squares)
    return reduce(run, role, Reduction::sum, binary(run, Role::temporary, Function::mul, x, x), axes);
  if (reduction == Reduction::l2) {
    // The squares of integers may overflow where the root of their sum does not.
    const Tensor squares = reduce(run, Role::temporary, Reduction::sum_of_squares, as_real(run, x), axes);
    return cast(run, role, unary(run, role_before_cast(role, x), Function::sqrt, squares), x.type);
  }
  if (reduction == Reduction::log_sum)
    return unary(run, role, Function::log, reduce(run, Role::temporary, Reduction::sum, x, axes));
  if (reduction == Reduction::log_sum_exp)
    return cast(run, role, log_sum_exp(run, role_before_cast(role, x), as_real(run, x), axes), x.type);
  if (x.type != Type::f32 || x.size() == 0 || reduction == Reduction::product)
    return reduce_plainly(run, role, reduction, x, axes);
  const Stacked source = stack_up(run, x, axes);
  Tensor out = run.allocate(role == Role::result ? Role::dense_result : role, x.type,
                            with_ones(x.shape, axes), source.order);
  static_assert(int(Reduction::min) == int(ops::tensor::Reduction::minimum));
  run.launch("", [&] {
    ops::tensor::reduce(static_cast<ops::tensor::Reduction>(reduction), source.stack, out.as<float>());
  });
  return out;
}

}  // namespace uif::program
