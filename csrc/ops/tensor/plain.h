// Plain loops for what has no dispatched kernel: integers, booleans, float64 and the rarer functions.
// Integers wrap around, and one that is divided by zero gives zero. float16 is not taken.
#pragma once

#include "ops/tensor/element_type.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/reduce.h"
#include "runtime/interrupt.h"

namespace uif::ops::tensor {

enum class Function {
  cast,  // of one operand
  abs,
  neg,
  sign,
  floor,
  ceil,
  round,
  log,
  reciprocal,
  sqrt,
  logical_not,
  add,  // of two
  sub,
  mul,
  div,
  max,
  min,
  prelu,
  pow,
  mod,
  fmod,
  equal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  logical_and,
  logical_or,
  where,  // of three
};
constexpr int operand_count(Function function) {
  return function < Function::add ? 1 : function < Function::where ? 2 : 3;
}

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

// `types` has each operand's, the result's last. They are converted to and from `work`, a widened type.
void compute(const Elementwise& loop, Function function, Type work, const Type* types);

// Over a C-contiguous stack of a widened type. The function is add, mul, max or min.
void fold(Function function, Type type, const Stack& x, byte* out);
// The place of the first, or the last, of the largest values. NaN is the largest of all.
void find_largest(Type type, const Stack& x, bool last, int64_t* out);

}  // namespace uif::ops::tensor
