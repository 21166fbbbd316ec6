// Sines, cosines and logarithms, good to a few units in the last place for every argument.
#pragma once

#include "kernels/activation.h"

namespace uif::kernels {
namespace {

template <class V>
struct Elementary : Math<V> {
  using Reg = typename V::Reg;
  using M = Math<V>;
  using M::constant, M::negate, M::polynomial;

  static UIF_INLINE Reg sin(Reg x) { return with_far_lanes(turned_sine<0>(x), x, ::sinf); }
  static UIF_INLINE Reg cos(Reg x) { return with_far_lanes(turned_sine<1>(x), x, ::cosf); }

  static UIF_INLINE Reg squared_sine(Reg x) {
    const Reg quarters = quarter_turns(x), sine = near_sine(rest_after(quarters, x));
    const Reg square = V::mul(sine, sine);
    return with_far_lanes(if_odd(quarters, V::sub(constant(1), square), square), x,
                          [](float far) { return ::sinf(far) * ::sinf(far); });
  }

  // x is m * 2^n, with m near 1, and log(m) is 2 atanh(s). A first scaling makes subnormal numbers normal.
  static UIF_INLINE Reg log(Reg x) {
    const Reg one = constant(1),
              scaled = V::mul(x, V::if_less(x, one, constant(0x1p24f), constant(0x1p-24f)));
    const Reg n = nearest(V::fma(bits_as_number(scaled), constant(0x1p-23f), constant(0.086f - 127)));
    const Reg m = V::mul(scaled, V::low_bits_as_exponent(V::sub(constant(kRounder + 127), n)));
    const Reg f = V::sub(m, one), s = V::div(f, V::add(m, one)), square = V::mul(s, s);
    const Reg series = V::fma(square, polynomial(square, 2.0f / 9, 2.0f / 7, 0.4f, 2.0f / 3), negate(f));
    const Reg exponent = V::add(n, V::if_less(x, one, constant(-24), constant(24)));
    const Reg small = V::fma(exponent, constant(-2.12194440e-4f), V::fma(s, series, f));
    const Reg y = V::fma(exponent, constant(0.693359375f), small);
    const Reg at_edge = V::if_less(x, V::zero(), constant(NAN), V::if_less(x, one, constant(-HUGE_VALF), x));
    return V::if_less(V::zero(), x, V::if_less(x, constant(HUGE_VALF), y, x), at_edge);
  }

 private:
  // Up to here, the count of quarter turns times each but the last part of pi / 2 is exact.
  static constexpr float kFarAngle = 25000;

  static UIF_INLINE Reg nearest(Reg x) { return V::sub(V::add(x, constant(kRounder)), constant(kRounder)); }
  static UIF_INLINE Reg half_rounded_down(Reg n) {
    return nearest(V::fma(n, constant(0.5f), constant(-0.25f)));
  }
  static UIF_INLINE Reg if_odd(Reg n, Reg yes, Reg no) {
    return V::if_less(half_rounded_down(n), V::mul(n, constant(0.5f)), yes, no);
  }
  static UIF_INLINE Reg bits_as_number(Reg x) {
    int32_t bits[V::kLanes];
    memcpy(bits, &x, sizeof bits);
    return V::load(bits);
  }

  static UIF_INLINE Reg quarter_turns(Reg x) { return nearest(V::mul(x, constant(0.636619772f))); }
  static UIF_INLINE Reg rest_after(Reg quarters, Reg x) {
    x = V::fma(quarters, constant(-0x1.fbp-12f), V::fma(quarters, constant(-0x1.92p0f), x));
    return V::fma(quarters, constant(-0x1.0b4612p-34f), V::fma(quarters, constant(-0x1.51p-22f), x));
  }
  static UIF_INLINE Reg near_sine(Reg x) {
    return V::mul(x, polynomial(V::mul(x, x), 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1.0f));
  }

  // The sine of x and so many more quarter turns.
  template <int Quarters>
  static UIF_INLINE Reg turned_sine(Reg x) {
    const Reg own = quarter_turns(x), rest = rest_after(own, x);
    const Reg quarters = Quarters ? V::add(own, constant(Quarters)) : own;
    const Reg cosine =
        polynomial(V::mul(rest, rest), -1.0f / 3628800, 1.0f / 40320, -1.0f / 720, 1.0f / 24, -0.5f, 1.0f);
    const Reg y = if_odd(quarters, cosine, near_sine(rest));
    return if_odd(half_rounded_down(quarters), negate(y), y);
  }

  // Leaves the angles that are too large to reduce here to the C library.
  static UIF_INLINE Reg with_far_lanes(Reg y, Reg x, float (*function)(float)) {
    if (!V::any_less(constant(kFarAngle), V::abs(x))) return y;
    float angles[V::kLanes], results[V::kLanes];
    V::store(angles, x), V::store(results, y);
    replace_far(angles, results, function);
    return V::load(results);
  }
  static UIF_NOINLINE void replace_far(const float* angles, float* results, float (*function)(float)) {
    UIF_NO_UNROLL
    for (int i = 0; i < V::kLanes; ++i) {
      if (greater(angles[i], -angles[i]) > kFarAngle) results[i] = function(angles[i]);
    }
  }
};

}  // namespace
}  // namespace uif::kernels
