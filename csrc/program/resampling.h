// Resizing and the modes of padding that repeat data: each output cell blends a few input cells of its axis.
#pragma once

#include "ops/tensor/resample.h"
#include "program/run.h"

namespace uif::program {

struct Resampling {
  int axis;
  int64_t size;
  // Called only if the step computes. A table without weights makes plain copies, of any type.
  std::function<ops::tensor::ResizeAxis()> table;
};

// The axes are distinct. With `blends`, every table has weights.
Tensor resample(Run& run, const Tensor& x, const std::vector<Resampling>& axes, bool blends);

}  // namespace uif::program
