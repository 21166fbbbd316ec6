#include "program/arithmetic.h"
#include "program/kinds.h"
#include "program/moves.h"
#include "program/reduction.h"

namespace uif::program {
namespace {

constexpr float kZero = 0, kOne = 1;

const Kind kSoftmax("softmax", [](const Parameter& p) -> Work {
  return [axis = p["axis"].integer(), log = p["log"].flag()](Run& run) {
    const Tensor& x = run.input(0);
    require_type(x, Type::f32);
    const Stacked source = stack_up(run, x, {axis_index(axis, x.rank())});
    Tensor out = run.allocate(Role::dense_result, x.type, x.shape, source.order);
    run.launch("", [&] { ops::tensor::softmax(source.stack, out.data(), log); });
    run.give(std::move(out));
  };
});

void give_statistics(Run& run, const Tensor& x, const Sizes& axes, float epsilon) {
  const auto with = [&](Function function, const Tensor& a, const Tensor& b) {
    return binary(run, Role::temporary, function, a, b);
  };
  const Tensor mean = reduce(run, Role::temporary, Reduction::mean, x, axes),
               gap = with(Function::sub, x, mean);
  const Tensor variance = reduce(run, Role::temporary, Reduction::mean, with(Function::mul, gap, gap), axes);
  const Tensor padded = with(Function::add, variance, Tensor::scalar(Type::f32, &epsilon));
  run.give(mean, 1);
  run.give(
      unary(run, Role::temporary, Function::reciprocal, unary(run, Role::temporary, Function::sqrt, padded)),
      2);
}

const Kind kLayerNorm("layer_norm", [](const Parameter& p) -> Work {
  return [given = p["axis"].integer(), epsilon = p["epsilon"].real()](Run& run) {
    const Tensor zero = Tensor::scalar(Type::f32, &kZero), one = Tensor::scalar(Type::f32, &kOne);
    const Tensor &x = run.input(0), &scale = run.input(1), &bias = run.optional(2) ? run.input(2) : zero;
    for (const Tensor* each : {&x, &scale, &bias}) require_type(*each, Type::f32);
    const int axis = axis_index(given, x.rank());
    const Sizes row = Sizes(axis, 1) + x.shape.part(axis, x.rank());
    const bool by_row = broadcast_shapes(scale.shape, row) != row || broadcast_shapes(bias.shape, row) != row;
    const Tensor gains = contiguous(run, (by_row ? one : scale).broadcast(row));
    const Tensor shifts = contiguous(run, (by_row ? zero : bias).broadcast(row));
    const Tensor source = contiguous(run, x);
    Tensor out = run.allocate(by_row ? Role::temporary : Role::dense_result, x.type, x.shape);
    run.launch("", [&] {
      const int64_t length = product_of(row), rows = product_of(x.shape.part(0, axis));
      ops::tensor::layer_norm({source.data(), rows, length, 1, length * x.item_size(), x.item_size()},
                              gains.as<float>(), shifts.as<float>(), out.as<float>(), epsilon);
    });
    if (by_row) {
      out = apply(run, Formula::affine, {{out}, {scale.broadcast(x.shape)}, {bias.broadcast(x.shape)}},
                  run.allocate(Role::dense_result, x.type, x.shape));
    }
    run.give(std::move(out));
    if (run.outputs() > 1) give_statistics(run, x, axes_from(axis, x.rank()), static_cast<float>(epsilon));
  };
});

ops::tensor::Stack pixel_rows(const Tensor& rows) {
  const ops::View view = rows.image();
  return {view.data,
          rows.shape[0],
          rows.shape[2],
          rows.shape[1],
          view.strides[ops::kBatch],
          view.strides[ops::kWidth]};
}

// Without `groups`, each channel is one.
const Kind kGroupNorm("group_norm", [](const Parameter& p) -> Work {
  const auto given = p["groups"] ? std::optional(p["groups"].integer()) : std::nullopt;
  return [given, epsilon = p["epsilon"].real(), activation = p["activation"].activation()](Run& run) {
    const Tensor& x = run.input(0);
    for (int i = 0; i < 3; ++i) require_type(run.input(i), Type::f32);
    if (x.rank() < 2) fail({"expected a batch and channels"});
    const int64_t channels = x.shape[1], groups = given.value_or(std::max<int64_t>(channels, 1));
    if (groups < 1 || channels % groups)
      fail({"num_groups=", groups, " does not divide ", channels, " channels"});
    const auto by_channel = [&](const Tensor& values) {
      if (values.size() != groups) return contiguous(run, values, {channels});
      return contiguous(run, reshape(run, values, {groups, 1}).broadcast({groups, channels / groups}));
    };
    const Tensor gains = by_channel(run.input(1)), shifts = by_channel(run.input(2));
    const Sizes rows{x.shape[0], channels, product_of(x.shape.part(2, x.rank()))};
    const Tensor source = channels_last(run, reshape(run, x, rows));
    Tensor out = run.allocate(Role::result, x.type, x.shape, channels_last_order(x.rank()));
    run.launch("", [&] {
      ops::tensor::group_norm(pixel_rows(source), gains.as<float>(), shifts.as<float>(),
                              pixel_rows(*out.reshaped(rows)), groups, epsilon, activation);
    });
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
