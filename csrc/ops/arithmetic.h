// Integer helpers for sizes.
#pragma once

#include "kernels/types.h"

namespace uif::ops {

constexpr int64_t kCacheLine = 64;

// For a >= 0 and b > 0.
constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// At least `unit`.
constexpr int64_t whole_units(int64_t a, int64_t unit) { return a < unit ? unit : a / unit * unit; }

// Rows that are a large power of two apart fight over the same cache sets; this spreads them.
constexpr int64_t spread_stride(int64_t bytes) { return bytes % 512 == 0 ? bytes + kCacheLine : bytes; }

}  // namespace uif::ops
