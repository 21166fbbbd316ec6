// Reductions over any axes, for steps to build on.
#pragma once

#include "ops/tensor/reduce.h"
#include "program/run.h"

namespace uif::program {

enum class Reduction { mean, sum, max, min, product, l1, l2 };

// A tensor as operations reduce it: (outer, n, inner), with the reduced axes merged into the middle one.
struct Stacked {
  Tensor tensor;  // dense in `order`
  Sizes order;
  ops::tensor::Stack stack;
};

// `axes` are distinct and in range. Those that are adjacent in memory already need no copy.
Stacked stack_up(Run& run, const Tensor& x, const Sizes& axes);
// The axes stay, with size one.
Tensor reduce(Run& run, Role role, Reduction reduction, const Tensor& x, const Sizes& axes);

Sizes axes_from(int first, int rank);
Sizes without_axes(const Sizes& shape, const Sizes& axes);

}  // namespace uif::program
