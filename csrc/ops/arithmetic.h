// Integer helpers for sizes.
#pragma once

#include "kernels/types.h"

namespace uif::ops {

constexpr int64_t kCacheLine = 64;

// For a >= 0 and b > 0. A 64-bit division takes up to ninety cycles, and a small call would make dozens.
constexpr int64_t quotient(int64_t a, int64_t b) {
  if (b == 1) return a;
  if ((a | b) >> 32 != 0) return a / b;
  return a < b ? 0 : static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b);
}
constexpr int64_t modulo(int64_t a, int64_t b) { return a - quotient(a, b) * b; }
constexpr int64_t divide_up(int64_t a, int64_t b) { return quotient(a + b - 1, b); }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// At least `unit`.
constexpr int64_t whole_units(int64_t a, int64_t unit) { return a < unit ? unit : quotient(a, unit) * unit; }

// Removes the lowest digit of `index`, in this base, and returns it.
constexpr int64_t take_digit(int64_t& index, int64_t base) {
  const int64_t digit = modulo(index, base);
  index = quotient(index, base);
  return digit;
}

// Rows that are a large power of two apart fight over the same cache sets; this spreads them.
constexpr int64_t spread_stride(int64_t bytes) { return bytes % 512 == 0 ? bytes + kCacheLine : bytes; }

}  // namespace uif::ops
