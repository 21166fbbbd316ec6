#include "program/arithmetic.h"
#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

// Of one operand, or of two and then of each further one.
const Kind kArithmetic("arithmetic", [](const Parameter& p) -> Work {
  const Function function = read_function(p["function"]);
  if (operand_count(function) == 1)
    return [function](Run& run) { run.give(unary(run, Role::result, function, run.input(0))); };
  return [function, activation = p["activation"].activation()](Run& run) {
    const int last = run.inputs() - 1;
    if (last < 1) return run.give(run.input(0));
    std::optional<Tensor> partial;
    for (int i = 1; i < last; ++i)
      partial = binary(run, Role::temporary, function, partial ? *partial : run.input(0), run.input(i));
    run.give(
        binary(run, Role::result, function, partial ? *partial : run.input(0), run.input(last), activation));
  };
});

const Kind kActivation("activation", [](const Parameter& p) -> Work {
  return [activation = p["activation"].activation()](Run& run) {
    run.give(activate(run, Role::result, run.input(0), activation));
  };
});

// The functions that have a kernel, but that no other kernel applies on its way out.
const Kind kFormula("formula", [](const Parameter& p) -> Work {
  const Function function = read_function(p["formula"]);
  if (function != Function::elu) {
    if (operand_count(function) != 1) fail({"a formula has one operand"});
    return [function](Run& run) { run.give(unary(run, Role::result, function, run.input(0))); };
  }
  return [alpha = p["alpha"] ? p["alpha"].real() : 0](Run& run) {
    const Tensor& x = run.input(0);
    if (x.type == Type::f64)
      return run.give(binary(run, Role::result, Function::elu, x, Tensor::scalar(x.type, &alpha)));
    require_type(x, Type::f32);
    run.give(apply(run, Formula::elu, {{x}}, allocate_like(run, Role::result, x.type, {&x}), {}, {},
                   static_cast<float>(alpha)));
  };
});

const Kind kClip("clip", [](Run& run) {
  const Tensor *low = run.optional(1), *high = run.optional(2);
  Tensor x = run.input(0);
  if (low) x = binary(run, high ? Role::temporary : Role::result, Function::max, x, reshape(run, *low, {}));
  run.give(high ? binary(run, Role::result, Function::min, x, reshape(run, *high, {})) : x);
});

const Kind kWhere("where", [](Run& run) {
  run.give(select(run, Role::result, run.input(0), run.input(1), run.input(2)));
});

const Kind kCast("cast", [](const Parameter& p) -> Work {
  return [to = p["to"].get<Type>()](Run& run) { run.give(cast(run, Role::result, run.input(0), to)); };
});

// A scale and a shift for each channel.
const Kind kAffine("affine", [](const Parameter& p) -> Work {
  return [activation = p["activation"].activation()](Run& run) {
    const Tensor& x = run.input(0);
    const auto by_channel = [&](int index) {
      return along_axis(run, run.input(index), x, 1).broadcast(x.shape);
    };
    if (x.type == Type::f64) {
      const Tensor scaled = binary(run, Role::temporary, Function::mul, x, by_channel(1));
      return run.give(binary(run, Role::result, Function::add, scaled, by_channel(2), activation));
    }
    for (int i = 0; i < 3; ++i) require_type(run.input(i), Type::f32);
    run.give(apply(run, Formula::affine, {{x}, {by_channel(1)}, {by_channel(2)}},
                   allocate_like(run, Role::result, x.type, {&x}), activation));
  };
});

}  // namespace
}  // namespace uif::program
