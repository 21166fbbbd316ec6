#include "ops/tensor/accumulate.h"
#include "program/arithmetic.h"
#include "program/indices.h"
#include "program/kinds.h"
#include "program/reduction.h"

namespace uif::program {
namespace {

const Kind kAccumulate("accumulate", [](const Parameter& p) -> Work {
  const ops::tensor::Accumulation how{p["multiplies"].flag(), p["exclusive"].flag(), p["reverse"].flag()};
  return [how](Run& run) {
    const Type type = run.input(0).type;
    if (type == Type::boolean) fail({"this operator needs numbers, not ", type}, Failure::of_types);
    const Tensor x = cast(run, Role::temporary, run.input(0), widened(type));
    const Stacked source = stack_up(run, x, {axis_index(read_integer(run.input(1), "axis"), x.rank())});
    const Tensor out = run.allocate(Role::dense_result, x.type, x.shape, source.order);
    run.launch("", [&] { accumulate(how, x.type, source.stack, out.data()); });
    run.give(cast(run, Role::dense_result, out, type));
  };
});

}  // namespace
}  // namespace uif::program
