// Arithmetic on one element, with a result for every operand.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace uif::ops::tensor {

template <class T>
struct Arithmetic {
  static constexpr bool kReal = std::is_floating_point_v<T>;
  using Wrapping =
      std::conditional_t<kReal, T, std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

  static bool is_negative(T a) {
    if constexpr (std::is_signed_v<T>) return a < 0;
    return false;
  }
  static T add(T a, T b) { return static_cast<T>(Wrapping(a) + Wrapping(b)); }
  static T sub(T a, T b) { return static_cast<T>(Wrapping(a) - Wrapping(b)); }
  static T mul(T a, T b) { return static_cast<T>(Wrapping(a) * Wrapping(b)); }
  static T neg(T a) { return mul(a, static_cast<T>(-1)); }
  static T max(T a, T b) { return a > b || a != a ? a : b; }
  static T min(T a, T b) { return a < b || a != a ? a : b; }
  static T sign(T a) { return a > 0 ? 1 : is_negative(a) ? static_cast<T>(-1) : a; }
  static T abs(T a) {
    if constexpr (kReal) return std::fabs(a);
    return is_negative(a) ? neg(a) : a;
  }
  static T div(T a, T b) {
    if (!kReal && (b == 0 || (is_negative(b) && neg(b) == 1))) return mul(a, b);  // These two would trap.
    return a / b;
  }
  static T fmod(T a, T b) {
    if constexpr (kReal) return std::fmod(a, b);
    return b == 0 ? 0 : sub(a, mul(div(a, b), b));
  }
  static T mod(T a, T b) {
    const T rest = fmod(a, b);
    if (rest == 0) return kReal && is_negative(b) ? neg(0) : 0;
    return is_negative(rest) != is_negative(b) ? add(rest, b) : rest;
  }
  static T pow(T base, T exponent) {
    if constexpr (kReal) {
      // The powers that normalisations and GELU spell out have shorter ways.
      if (exponent == 2) return base * base;
      if (exponent == 3) return base * base * base;
      if (exponent == T{0.5} && base > 0) return std::sqrt(base);
      return std::pow(base, exponent);
    } else {
      if (is_negative(exponent) && abs(base) != 1) return 0;
      T result = 1;
      for (auto bits = static_cast<std::uint64_t>(exponent); bits; bits >>= 1, base = mul(base, base)) {
        if (bits & 1) result = mul(result, base);
      }
      return result;
    }
  }
  static bool shifts_out(T count) { return static_cast<std::uint64_t>(count) >= 8 * sizeof(T); }
  static T shift_left(T a, T count) { return shifts_out(count) ? 0 : static_cast<T>(Wrapping(a) << count); }
  static T shift_right(T a, T count) { return shifts_out(count) ? neg(is_negative(a)) : a >> count; }

  // The baseline CPU has no instruction that rounds, but a sum this large keeps no fraction.
  static T round(T a) {
    constexpr T kWhole = 1 / std::numeric_limits<T>::epsilon();
    const T size = std::fabs(a), large = size < kWhole ? kWhole : 0;
    return std::copysign(size + large - large, a);
  }
  static T floor(T a) { return round(a) - (T{0.5} - std::copysign(T{0.5}, a - round(a))); }
  static T ceil(T a) { return -floor(-a); }
  static T softplus(T a) { return (a > 0 ? a : 0) + std::log1p(std::exp(-std::fabs(a))); }
};

}  // namespace uif::ops::tensor
