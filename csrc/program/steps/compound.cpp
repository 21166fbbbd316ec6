#include "program/arithmetic.h"
#include "program/kinds.h"

namespace uif::program {
namespace {

// A formula of three operands, which takes one pass over memory for several operators.
const Kind kCompound("compound", [](const Parameter& p) -> Work {
  const Formula formula = p["formula"].choice({"affine", "snake"}) ? Formula::snake : Formula::affine;
  return [formula, activation = p["activation"].activation()](Run& run) {
    const Tensor &a = run.input(0), &b = run.input(1), &c = run.input(2);
    for (const Tensor* x : {&a, &b, &c}) require_type(*x, Type::f32);
    run.give(apply(run, formula, {{a}, {b}, {c}}, allocate_like(run, Role::result, a.type, {&a, &b, &c}),
                   activation));
  };
});

}  // namespace
}  // namespace uif::program
