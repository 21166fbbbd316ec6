#include "ops/tensor/split.h"
#include "program/arithmetic.h"
#include "program/kinds.h"
#include "program/moves.h"
#include "runtime/registry.h"

namespace uif::program {
namespace {

constexpr float kOne = 1;

const Kind kRmsNorm("rms_norm", [](const Parameter& p) -> Work {
  return [given = p["axis"].integer(), epsilon = p["epsilon"].real()](Run& run) {
    const Tensor &x = run.input(0), &scale = run.input(1);
    require_type(x, Type::f32), require_type(scale, Type::f32);
    const int axis = axis_index(given, x.rank());
    const Sizes row = Sizes(axis, 1) + x.shape.part(axis, x.rank());
    const bool is_scaled_apart = broadcast_shapes(scale.shape, row) != row;
    const Tensor gains =
        contiguous(run, (is_scaled_apart ? Tensor::scalar(Type::f32, &kOne) : scale).broadcast(row));
    const Tensor source = contiguous(run, x);
    Tensor out = run.allocate(is_scaled_apart ? Role::temporary : Role::dense_result, x.type, x.shape);
    run.launch("", [&] {
      const auto kernel = runtime::active_kernels().tensor.rms_norm;
      const int64_t length = product_of(row);
      ops::tensor::split(length ? x.size() / length : 0, x.size(), [&](int64_t first, int64_t end) {
        for (int64_t i = first * length; i < end * length; i += length)
          kernel(source.as<float>() + i, gains.as<float>(), out.as<float>() + i, length, epsilon);
      });
    });
    run.give(is_scaled_apart ? binary(run, Role::dense_result, Function::mul, out, scale) : std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
