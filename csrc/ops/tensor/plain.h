// Plain loops for what has no dispatched kernel: integers, booleans, float64 and the rarer functions.
// float16 is not taken.
#pragma once

#include "ops/tensor/elementwise.h"
#include "ops/tensor/functions.h"
#include "ops/tensor/reduce.h"
#include "runtime/interrupt.h"

namespace uif::ops::tensor {

// Calls body(i) for each i from `first` to `end`, in order, and heeds interrupts. A call touches about so
// many `elements`.
template <class Body>
void in_turn(int64_t first, int64_t end, const Body& body, int64_t elements = 1) {
  constexpr int64_t kUncheckedElements = 1 << 16;
  const int64_t stretch = std::max<int64_t>(kUncheckedElements / std::max<int64_t>(elements, 1), 1);
  while (first < end) {
    for (const int64_t stop = std::min(end, first + stretch); first < stop; ++first) body(first);
    if (first < end) runtime::check_interrupt();
  }
}

// `types` has each operand's, the result's last. They are converted to and from `work`, which has a
// `row_loop`. A cast needs no such type.
void compute(const Elementwise& loop, Function function, Type work, const Type* types);
void activate_float64(const Elementwise& loop, const Activation& activation);

// Over a C-contiguous stack of a widened type. The function is add, mul, max or min.
void fold(Function function, Type type, const Stack& x, byte* out);
// The place of the first, or the last, of the largest or the smallest values. NaN beats them all.
void find_extreme(Type type, const Stack& x, bool smallest, bool last, int64_t* out);

}  // namespace uif::ops::tensor
