// Running sums and products, taken in order and in the data's own precision. Integers wrap around.
#pragma once

#include "ops/tensor/element_type.h"
#include "ops/tensor/reduce.h"

namespace uif::ops::tensor {

struct Accumulation {
  bool multiplies, exclusive, reverse;
};

// Along the middle axis of a C-contiguous stack of a widened type. `out` has its shape, and lies apart.
void accumulate(Accumulation how, Type type, const Stack& x, byte* out);

}  // namespace uif::ops::tensor
