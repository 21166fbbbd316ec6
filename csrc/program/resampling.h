// Resizing and the modes of padding that repeat data: each output cell blends a few input cells of its axis.
#pragma once

#include "ops/tensor/plain.h"
#include "ops/tensor/resample.h"
#include "program/run.h"

namespace uif::program {

struct Resampling {
  int axis;
  int64_t size;
  // Called only if the step computes. A table without weights makes plain copies, of any type.
  std::function<ops::tensor::ResizeAxis()> table;
};

// An empty table with room for `taps` entries for each of `size` cells. It can be far larger than the result.
ops::tensor::ResizeAxis reserve_table(const Run& run, int64_t size, int64_t taps, bool blends);

// The axes are distinct. With `blends`, every table has weights.
Tensor resample(Run& run, const Tensor& x, const std::vector<Resampling>& axes, bool blends);

}  // namespace uif::program
