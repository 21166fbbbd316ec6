// Reductions over any axes, for steps to build on.
#pragma once

#include "ops/tensor/reduce.h"
#include "program/arithmetic.h"

namespace uif::program {

enum class Reduction { mean, sum, max, min, product, l1, l2, sum_of_squares, log_sum, log_sum_exp };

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

// Computes temporaries, for a step that is a formula of several operations.
struct Intermediates {
  Run& run;

  Tensor operator()(Function function, const Tensor& x) const;
  Tensor operator()(Function function, const Tensor& x, const Tensor& y) const;
  Tensor operator()(Function function, const Tensor& x, double y) const;  // It takes the type of x.
  Tensor operator()(Reduction reduction, const Tensor& x, const Sizes& axes) const;
};

Sizes axes_from(int first, int rank);
Sizes without_axes(const Sizes& shape, const Sizes& axes);

}  // namespace uif::program
