// Discrete Fourier transforms of any length. A signal's bits do not depend on the others.
#pragma once

#include "ops/view.h"

namespace uif::ops {

// The views are (1, outer, inner, samples, parts), of float32 or float64. One part is a real value, and two
// are a complex one. Samples beyond `length` are ignored, and those that `x` lacks are zero.
struct Fourier {
  View x, out;  // `out` may take only the first samples, or only their real parts
  int64_t length;
  bool inverse = false;
  bool is_half = false;          // `x` is the first half of a real signal's spectrum
  const byte* window = nullptr;  // `length` real factors for the samples of `x`
  // A part of exactly zero becomes a positive value far below the rounding error, unless the whole signal is
  // zero.
  bool avoids_zeros = false;
};

void transform(const Fourier& call);

}  // namespace uif::ops
