// Broadcasting arithmetic, for steps to build on: dispatched kernels where there are any, else plain loops.
#pragma once

#include "ops/tensor/plain.h"
#include "program/run.h"

namespace uif::program {

using kernels::Formula;
using ops::tensor::Function;

struct Quantized {
  const Tensor& tensor;
  Quantization quantization{};
};

// The result of an elementwise operation, laid out as its full-sized operands are.
Tensor allocate_like(Run& run, Role role, Type type, std::initializer_list<const Tensor*> operands);

// A kernel's formula and then an activation, on float32 or quantized operands. Returns `out`.
Tensor apply(Run& run, Formula formula, std::initializer_list<Quantized> operands, Tensor out,
             const Activation& activation = {}, Quantization quantization = {}, float alpha = 0);
// Quantizes or dequantizes a whole tensor, or converts between float32 and float16. Returns `out`.
Tensor convert(Run& run, Quantized x, Tensor out, Quantization quantization = {});

Tensor unary(Run& run, Role role, Function function, const Tensor& x);
Tensor binary(Run& run, Role role, Function function, const Tensor& x, const Tensor& y,
              const Activation& activation = {});
Tensor select(Run& run, Role role, const Tensor& condition, const Tensor& x, const Tensor& y);
Tensor activate(Run& run, Role role, const Tensor& x, const Activation& activation);
Tensor cast(Run& run, Role role, const Tensor& x, Type to);

Function read_function(const Parameter& name);
std::optional<Formula> formula_of(Function function);

}  // namespace uif::program
