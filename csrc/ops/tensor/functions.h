// The functions that plain loops compute. Integers wrap around, and one that is divided by zero gives zero.
#pragma once

#include "ops/tensor/element_type.h"

namespace uif::ops::tensor {

// The tests below rely on this order.
enum class Function {
  cast,  // of one operand
  abs,
  neg,
  sign,
  floor,
  ceil,
  round,
  reciprocal,
  sqrt,
  log,
  log1p,
  exp,
  expm1,
  erf,
  softplus,
  mish,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  is_nan,
  is_inf,
  bitwise_not,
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
  elu,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  shift_left,
  shift_right,
  equal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  logical_and,
  logical_or,
  logical_xor,
  where,  // of three
};

constexpr bool is_between(Function function, Function first, Function last) {
  return first <= function && function <= last;
}
constexpr int operand_count(Function function) {
  return function < Function::add ? 1 : function < Function::where ? 2 : 3;
}
constexpr bool is_of_reals(Function function) {
  return is_between(function, Function::sqrt, Function::is_inf) || function == Function::elu;
}
constexpr bool is_bitwise(Function function) {
  return function == Function::bitwise_not ||
         is_between(function, Function::bitwise_and, Function::shift_right);
}
constexpr bool is_logical(Function function) {
  return function == Function::logical_not ||
         is_between(function, Function::logical_and, Function::logical_xor);
}
constexpr bool gives_truth(Function function) {
  return function == Function::is_nan || function == Function::is_inf || function == Function::logical_not ||
         is_between(function, Function::equal, Function::logical_xor);
}

// As steps name it.
const char* name_of(Function function);

// Computes `count` adjacent elements. The result's row comes last, and may be the row of an operand.
using RowLoop = void (*)(std::byte* const* rows, int64_t count);

// Operands and results have the type `work`, but for booleans: the condition of `where`, and what tests give.
// That is int32 or a widened type; bool for logical functions; any for `where`. Null if there is no such
// loop.
RowLoop row_loop(Function function, Type work);

}  // namespace uif::ops::tensor
