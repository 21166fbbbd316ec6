// One pass of Stockham's transform. Its vectors run across signals, so no lane ever meets another.
#pragma once

#include "kernels/common.h"

namespace uif::kernels {
namespace {

template <class V>
struct Complex {
  using Reg = typename V::Reg;
  Reg real, imaginary;

  static UIF_INLINE Complex broadcast(const typename V::Scalar* pair) {
    return {V::broadcast(pair[0]), V::broadcast(pair[1])};
  }
  UIF_INLINE Complex operator+(Complex z) const {
    return {V::add(real, z.real), V::add(imaginary, z.imaginary)};
  }
  UIF_INLINE Complex operator-(Complex z) const {
    return {V::sub(real, z.real), V::sub(imaginary, z.imaginary)};
  }
  UIF_INLINE Complex operator*(Complex z) const {
    return {V::sub(V::mul(real, z.real), V::mul(imaginary, z.imaginary)),
            V::fma(real, z.imaginary, V::mul(imaginary, z.real))};
  }
  UIF_INLINE Complex plus_times(Complex z, Reg factor) const {
    return {V::fma(z.real, factor, real), V::fma(z.imaginary, factor, imaginary)};
  }
  UIF_INLINE Complex plus_i_times(Complex z) const {
    return {V::sub(real, z.imaginary), V::add(imaginary, z.real)};
  }
  UIF_INLINE Complex minus_i_times(Complex z) const {
    return {V::add(real, z.imaginary), V::sub(imaginary, z.real)};
  }
};

// The transform of `Radix` values. `roots` are those of that order.
template <class V, int Radix>
UIF_INLINE void butterfly(const Complex<V>* x, const Complex<V>* roots, Complex<V>* y) {
  using Z = Complex<V>;
  if constexpr (Radix == 2) {
    y[0] = x[0] + x[1], y[1] = x[0] - x[1];
  } else if constexpr (Radix == 4) {
    const Z even = x[0] + x[2], odd = x[1] + x[3], first = x[0] - x[2], second = x[1] - x[3];
    y[0] = even + odd, y[2] = even - odd;
    y[1] = first.minus_i_times(second), y[3] = first.plus_i_times(second);
  } else {
    y[0] = x[0];
    UIF_UNROLL
    for (int k = 1; k <= Radix / 2; ++k) {
      y[0] = y[0] + (x[k] + x[Radix - k]);
      Z cosines = x[0], sines{V::zero(), V::zero()};
      UIF_UNROLL
      for (int j = 1; j <= Radix / 2; ++j) {
        cosines = cosines.plus_times(x[j] + x[Radix - j], roots[j * k % Radix].real);
        sines = sines.plus_times(x[j] - x[Radix - j], roots[j * k % Radix].imaginary);
      }
      y[k] = cosines.plus_i_times(sines), y[Radix - k] = cosines.minus_i_times(sines);
    }
  }
}

template <class V, int Radix>
UIF_NOINLINE void fourier_pass_of(const FourierPass& pass) {
  using T = typename V::Scalar;
  using Z = Complex<V>;
  const FourierPass p = pass;
  const auto root = [&](int64_t index)
                        UIF_LAMBDA { return Z::broadcast(as<T>(p.roots) + 2 * index * p.root_step); };
  Z roots[Radix], twiddles[Radix];
  UIF_UNROLL
  for (int k = 0; k < Radix; ++k) roots[k] = root(k * p.groups);
  for (int64_t group = 0; group < p.groups; ++group) {
    UIF_UNROLL
    for (int k = 0; k < Radix; ++k) twiddles[k] = root(k * group);
    for_each_vector<V>(p.run, [&](int64_t i, auto access) UIF_LAMBDA {
      Z x[Radix], y[Radix];
      UIF_UNROLL
      for (int j = 0; j < Radix; ++j) {
        const int64_t at = (j * p.groups + group) * p.run + i;
        x[j] = {access.load(as<T>(p.from[0]) + at), access.load(as<T>(p.from[1]) + at)};
      }
      butterfly<V, Radix>(x, roots, y);
      UIF_UNROLL
      for (int k = 0; k < Radix; ++k) {
        const int64_t at = (group * Radix + k) * p.run + i;
        const Z z = k > 0 ? y[k] * twiddles[k] : y[k];
        access.store(as<T>(p.to[0]) + at, z.real);
        access.store(as<T>(p.to[1]) + at, z.imaginary);
      }
    });
  }
}

template <class V>
void fourier_pass(const FourierPass& pass) {
  if (pass.radix == 2) return fourier_pass_of<V, 2>(pass);
  if (pass.radix == 3) return fourier_pass_of<V, 3>(pass);
  pass.radix == 4 ? fourier_pass_of<V, 4>(pass) : fourier_pass_of<V, 5>(pass);
}

}  // namespace
}  // namespace uif::kernels
