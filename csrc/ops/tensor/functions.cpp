#include "ops/tensor/functions.h"

#include <iterator>

#include "ops/tensor/scalars.h"

// A result that is written over its operand would fail the compiler's own test for overlap.
#if defined(__GNUC__) && !defined(__clang__)
#define UIF_INDEPENDENT _Pragma("GCC ivdep")
#else
#define UIF_INDEPENDENT
#endif

namespace uif::ops::tensor {
namespace {

using Byte = std::uint8_t;  // As a boolean, any but zero is true.

// clang-format off
constexpr const char* kNames[] = {
    "identity", "abs", "neg", "sign", "floor", "ceil", "round", "reciprocal", "sqrt", "log", "log1p", "exp",
    "expm1", "erf", "softplus", "mish", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh",
    "asinh", "acosh", "atanh", "is_nan", "is_inf", "bitwise_not", "not", "add", "sub", "mul", "div", "max",
    "min", "prelu", "pow", "mod", "fmod", "elu", "bitwise_and", "bitwise_or", "bitwise_xor", "shift_left",
    "shift_right", "equal", "less", "less_or_equal", "greater", "greater_or_equal", "and", "or", "xor",
    "where"};
// clang-format on
static_assert(std::size(kNames) == static_cast<size_t>(Function::where) + 1);

template <class T>
T* row_of(std::byte* const* rows, int index) {
  return reinterpret_cast<T*>(rows[index]);
}

template <class Result>
using Stored = std::conditional_t<std::is_same_v<Result, bool>, Byte, Result>;

// The static copy of each lambda lets its loop be a plain function.
template <class T, class Element>
RowLoop unary(Element element) {
  static const Element kElement = element;
  return [](std::byte* const* rows, int64_t count) {
    const T* a = row_of<T>(rows, 0);
    auto* out = row_of<Stored<std::invoke_result_t<Element, T>>>(rows, 1);
    UIF_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) out[i] = kElement(a[i]);
  };
}

template <class T, class Element>
RowLoop binary(Element element) {
  static const Element kElement = element;
  return [](std::byte* const* rows, int64_t count) {
    const T *a = row_of<T>(rows, 0), *b = row_of<T>(rows, 1);
    auto* out = row_of<Stored<std::invoke_result_t<Element, T, T>>>(rows, 2);
    UIF_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) out[i] = kElement(a[i], b[i]);
  };
}

// `Bits` is an unsigned type of the elements' size.
template <class Bits>
void select(std::byte* const* rows, int64_t count) {
  const Byte* condition = row_of<Byte>(rows, 0);
  const Bits *a = row_of<Bits>(rows, 1), *b = row_of<Bits>(rows, 2);
  Bits* out = row_of<Bits>(rows, 3);
  UIF_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) {
    const auto mask =
        static_cast<Bits>(Bits{0} - Bits{condition[i] != 0});  // A branch would be mispredicted.
    out[i] = static_cast<Bits>(b[i] ^ ((a[i] ^ b[i]) & mask));
  }
}

template <class T>
void raise(std::byte* const* rows, int64_t count) {
  const T* exponents = row_of<T>(rows, 1);
  int others = 0;
  for (int64_t i = 0; i < count; ++i) others += exponents[i] != exponents[0];
  using A = Arithmetic<T>;
  if (!others && exponents[0] == 2) return binary<T>([](T x, T) { return A::mul(x, x); })(rows, count);
  if (!others && exponents[0] == 3)
    return binary<T>([](T x, T) { return A::mul(A::mul(x, x), x); })(rows, count);
  binary<T>([](T x, T y) { return A::pow(x, y); })(rows, count);
}

// clang-format off
RowLoop logical_loop(Function function) {
  using T = Byte;
  switch (function) {
    case Function::logical_not: return unary<T>([](T x) { return x == 0; });
    case Function::logical_and: return binary<T>([](T x, T y) { return bool((x != 0) & (y != 0)); });
    case Function::logical_or: return binary<T>([](T x, T y) { return (x | y) != 0; });
    case Function::logical_xor: return binary<T>([](T x, T y) { return (x != 0) != (y != 0); });
    default: return nullptr;
  }
}

template <class T>
RowLoop real_loop(Function function) {
  using A = Arithmetic<T>;
  switch (function) {
    case Function::floor: return unary<T>([](T x) { return A::floor(x); });
    case Function::ceil: return unary<T>([](T x) { return A::ceil(x); });
    case Function::round: return unary<T>([](T x) { return A::round(x); });
    case Function::softplus: return unary<T>([](T x) { return A::softplus(x); });
    case Function::mish: return unary<T>([](T x) { return x * std::tanh(A::softplus(x)); });
    case Function::sqrt: return unary<T>([](T x) { return std::sqrt(x); });
    case Function::log: return unary<T>([](T x) { return std::log(x); });
    case Function::log1p: return unary<T>([](T x) { return std::log1p(x); });
    case Function::exp: return unary<T>([](T x) { return std::exp(x); });
    case Function::expm1: return unary<T>([](T x) { return std::expm1(x); });
    case Function::erf: return unary<T>([](T x) { return std::erf(x); });
    case Function::sin: return unary<T>([](T x) { return std::sin(x); });
    case Function::cos: return unary<T>([](T x) { return std::cos(x); });
    case Function::tan: return unary<T>([](T x) { return std::tan(x); });
    case Function::asin: return unary<T>([](T x) { return std::asin(x); });
    case Function::acos: return unary<T>([](T x) { return std::acos(x); });
    case Function::atan: return unary<T>([](T x) { return std::atan(x); });
    case Function::sinh: return unary<T>([](T x) { return std::sinh(x); });
    case Function::cosh: return unary<T>([](T x) { return std::cosh(x); });
    case Function::asinh: return unary<T>([](T x) { return std::asinh(x); });
    case Function::acosh: return unary<T>([](T x) { return std::acosh(x); });
    case Function::atanh: return unary<T>([](T x) { return std::atanh(x); });
    case Function::is_nan: return unary<T>([](T x) { return x != x; });
    case Function::is_inf: return unary<T>([](T x) { return std::fabs(x) == T(HUGE_VAL); });
    case Function::elu: return binary<T>([](T x, T y) { return x < 0 ? y * std::expm1(x) : x; });
    default: return nullptr;
  }
}

template <class T>
RowLoop whole_loop(Function function) {
  using A = Arithmetic<T>;
  switch (function) {
    case Function::floor:
    case Function::ceil:
    case Function::round: return unary<T>([](T x) { return x; });
    case Function::bitwise_not: return unary<T>([](T x) { return ~x; });
    case Function::bitwise_and: return binary<T>([](T x, T y) { return x & y; });
    case Function::bitwise_or: return binary<T>([](T x, T y) { return x | y; });
    case Function::bitwise_xor: return binary<T>([](T x, T y) { return x ^ y; });
    case Function::shift_left: return binary<T>([](T x, T y) { return A::shift_left(x, y); });
    case Function::shift_right: return binary<T>([](T x, T y) { return A::shift_right(x, y); });
    default: return nullptr;
  }
}

template <class T>
RowLoop number_loop(Function function) {
  using A = Arithmetic<T>;
  switch (function) {
    case Function::cast: return unary<T>([](T x) { return x; });
    case Function::abs: return unary<T>([](T x) { return A::abs(x); });
    case Function::neg: return unary<T>([](T x) { return A::neg(x); });
    case Function::sign: return unary<T>([](T x) { return A::sign(x); });
    case Function::reciprocal: return unary<T>([](T x) { return A::div(1, x); });
    case Function::add: return binary<T>([](T x, T y) { return A::add(x, y); });
    case Function::sub: return binary<T>([](T x, T y) { return A::sub(x, y); });
    case Function::mul: return binary<T>([](T x, T y) { return A::mul(x, y); });
    case Function::div: return binary<T>([](T x, T y) { return A::div(x, y); });
    case Function::max: return binary<T>([](T x, T y) { return A::max(x, y); });
    case Function::min: return binary<T>([](T x, T y) { return A::min(x, y); });
    case Function::mod: return binary<T>([](T x, T y) { return A::mod(x, y); });
    case Function::fmod: return binary<T>([](T x, T y) { return A::fmod(x, y); });
    case Function::prelu: return binary<T>([](T x, T y) { return A::is_negative(x) ? A::mul(x, y) : x; });
    case Function::pow: return raise<T>;
    case Function::equal: return binary<T>([](T x, T y) { return x == y; });
    case Function::less: return binary<T>([](T x, T y) { return x < y; });
    case Function::less_or_equal: return binary<T>([](T x, T y) { return x <= y; });
    case Function::greater: return binary<T>([](T x, T y) { return x > y; });
    case Function::greater_or_equal: return binary<T>([](T x, T y) { return x >= y; });
    default: break;
  }
  if constexpr (A::kReal) return real_loop<T>(function);
  else return whole_loop<T>(function);
}
// clang-format on

}  // namespace

const char* name_of(Function function) { return kNames[static_cast<int>(function)]; }

RowLoop row_loop(Function function, Type work) {
  if (function == Function::where) {
    const int64_t size = facts(work).size;
    if (size < 4) return size == 1 ? select<Byte> : select<std::uint16_t>;
    return size == 4 ? select<std::uint32_t> : select<std::uint64_t>;
  }
  if (work == Type::boolean) return logical_loop(function);
  if (work == Type::i32) return number_loop<std::int32_t>(function);
  RowLoop loop = nullptr;
  if (work == widened(work))
    with_wide_type(work, [&](auto zero) { loop = number_loop<decltype(zero)>(function); });
  return loop;
}

}  // namespace uif::ops::tensor
