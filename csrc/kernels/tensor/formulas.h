// Elementwise arithmetic.
#pragma once

#include "kernels/tensor/elementary.h"

namespace uif::kernels {
namespace {

// Vector maxima and minima drop a NaN in their first operand. This carries one past them in a single
// instruction: it stays infinite unless it meets a NaN.
template <class V>
struct NanWatch {
  using Reg = typename V::Reg;
  Reg state = V::broadcast(HUGE_VALF);

  UIF_INLINE void see(Reg x) { state = V::fma(x, x, state); }
  UIF_INLINE Reg maximum(Reg found) const { return V::max(found, V::sub(V::zero(), state)); }
  UIF_INLINE Reg minimum(Reg found) const { return V::min(found, state); }
};

// The largest of the values that it has seen, or NaN.
template <class V>
struct Largest {
  using Reg = typename V::Reg;
  Reg found = V::broadcast(-HUGE_VALF);
  NanWatch<V> watch;

  UIF_INLINE void see(Reg x) {
    found = V::max(found, x);
    watch.see(x);
  }
  UIF_INLINE Reg value() const { return watch.maximum(found); }
};

template <class V>
struct Formulas : Math<V> {
  using Reg = typename V::Reg;
  using M = Math<V>;
  using M::constant, M::negate, M::polynomial;

  static UIF_INLINE Reg magnitude(Reg x) { return V::max(negate(x), x); }

  // Taylor's series near zero; beyond, formula 7.1.26 of Abramowitz and Stegun.
  static UIF_INLINE Reg erf(Reg x) {
    const Reg square = V::mul(x, x);
    const Reg series = polynomial(square, -0.000854832702f, 0.00522397763f, -0.0268661706f, 0.112837917f,
                                  -0.376126389f, 1.12837917f);
    const Reg u = V::div(constant(1), V::fma(magnitude(x), constant(0.3275911f), constant(1)));
    const Reg fit = polynomial(u, 1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f);
    const Reg rest = V::sub(constant(1), V::mul(V::mul(fit, u), M::exp(negate(square))));
    return V::if_less(square, constant(0.25f), V::mul(x, series),
                      V::if_less(x, V::zero(), negate(rest), rest));
  }

  // The last factor of e comes apart, because Math::exp overflows a little before float32 does.
  static UIF_INLINE Reg exp(Reg x) {
    const Reg large = constant(88);
    return V::mul(M::exp(V::if_less(large, x, V::sub(x, constant(1)), x)),
                  V::if_less(large, x, constant(2.71828183f), constant(1)));
  }

  // Near zero, exp(x) - 1 would lose its digits.
  static UIF_INLINE Reg elu(Reg x, Reg alpha) {
    const Reg series = V::mul(x, polynomial(x, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f));
    const Reg below = V::if_less(x, constant(-0.25f), V::sub(M::exp(x), constant(1)), series);
    return V::if_less(x, V::zero(), V::mul(alpha, below), x);
  }

  // max(x, 0) + log(1 + t), where log(1 + t) = 2 atanh(s) and s is at most a third.
  static UIF_INLINE Reg softplus(Reg x) {
    const Reg t = M::exp(negate(magnitude(x))), s = V::div(t, V::add(t, constant(2)));
    const Reg series =
        polynomial(V::mul(s, s), 2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 0.4f, 2.0f / 3, 2.0f);
    return V::fma(s, series, V::max(V::zero(), x));
  }

  // tanh(softplus(x)) is n / (n + 2), which is 1 well before n overflows.
  static UIF_INLINE Reg mish(Reg x) {
    const Reg e = M::exp(V::min(constant(20), x)), n = V::mul(e, V::add(e, constant(2)));
    return V::mul(x, V::div(n, V::add(n, constant(2))));
  }

  template <bool Greatest>
  static UIF_INLINE Reg extreme(Reg a, Reg b) {
    NanWatch<V> watch;
    watch.see(a);
    watch.see(b);
    return Greatest ? watch.maximum(V::max(a, b)) : watch.minimum(V::min(a, b));
  }
};

// One row of an operand. A repeated value is read from a buffer at index zero, so one loop serves both kinds.
template <class V>
class OperandRow {
 public:
  UIF_INLINE void seek(const Elements::Operand& operand, int64_t row) {
    values_ = as<float>(operand.data + row * operand.stride);
    index_mask_ = operand.one_per_row ? 0 : -1;
    if (!operand.one_per_row) return;
    V::store(repeated_, V::broadcast(*values_));
    values_ = repeated_;
  }
  UIF_INLINE const float* at(int64_t index) const { return values_ + (index & index_mask_); }

 private:
  const float* values_;
  int64_t index_mask_;
  float repeated_[V::kLanes];
};

template <class V, int Operands, class Function>
UIF_INLINE void map_elements(const Elements& elements, Function function) {
  const Elements e = elements;
  const auto low = V::broadcast(e.low), high = V::broadcast(e.high);
  OperandRow<V> a, b, c;
  for (int64_t row = 0; row < e.rows; ++row) {
    a.seek(e.operands[0], row);
    if constexpr (Operands > 1) b.seek(e.operands[1], row);
    if constexpr (Operands > 2) c.seek(e.operands[2], row);
    float* out = as<float>(e.out + row * e.out_stride);
    for_each_vector<V>(e.count, [&](int64_t i, auto access) UIF_LAMBDA {
      auto y = access.load(a.at(i));
      if constexpr (Operands == 1) y = function(y);
      if constexpr (Operands == 2) y = function(y, access.load(b.at(i)));
      if constexpr (Operands == 3) y = function(y, access.load(b.at(i)), access.load(c.at(i)));
      access.store(out + i, clamp<V>(y, low, high));
    });
  }
}

template <class V>
void apply_formula(Formula formula, const Elements& e) {
  using F = Formulas<V>;
  using Reg = typename V::Reg;
  const Reg alpha = V::broadcast(e.alpha);
  switch (formula) {
    case Formula::identity:
      return map_elements<V, 1>(e, [](Reg x) UIF_LAMBDA { return x; });
    case Formula::erf:
      return map_elements<V, 1>(e, [](Reg x) UIF_LAMBDA { return F::erf(x); });
    case Formula::exp:
      return map_elements<V, 1>(e, [](Reg x) UIF_LAMBDA { return F::exp(x); });
    case Formula::sqrt:
      return map_elements<V, 1>(e, [](Reg x) UIF_LAMBDA { return V::sqrt(x); });
    case Formula::elu:
      return map_elements<V, 1>(e, [&](Reg x) UIF_LAMBDA { return F::elu(x, alpha); });
    case Formula::softplus:
      return map_elements<V, 1>(e, [](Reg x) UIF_LAMBDA { return F::softplus(x); });
    case Formula::mish:
      return map_elements<V, 1>(e, [](Reg x) UIF_LAMBDA { return F::mish(x); });
    case Formula::sin:
      return map_elements<V, 1>(e, [](Reg x) UIF_LAMBDA { return Elementary<V>::sin(x); });
    case Formula::cos:
      return map_elements<V, 1>(e, [](Reg x) UIF_LAMBDA { return Elementary<V>::cos(x); });
    case Formula::log:
      return map_elements<V, 1>(e, [](Reg x) UIF_LAMBDA { return Elementary<V>::log(x); });
    case Formula::add:
      return map_elements<V, 2>(e, [](Reg a, Reg b) UIF_LAMBDA { return V::add(a, b); });
    case Formula::subtract:
      return map_elements<V, 2>(e, [](Reg a, Reg b) UIF_LAMBDA { return V::sub(a, b); });
    case Formula::multiply:
      return map_elements<V, 2>(e, [](Reg a, Reg b) UIF_LAMBDA { return V::mul(a, b); });
    case Formula::divide:
      return map_elements<V, 2>(e, [](Reg a, Reg b) UIF_LAMBDA { return V::div(a, b); });
    case Formula::maximum:
      return map_elements<V, 2>(e, [](Reg a, Reg b) UIF_LAMBDA { return F::template extreme<true>(a, b); });
    case Formula::minimum:
      return map_elements<V, 2>(e, [](Reg a, Reg b) UIF_LAMBDA { return F::template extreme<false>(a, b); });
    case Formula::prelu:
      return map_elements<V, 2>(
          e, [](Reg a, Reg b) UIF_LAMBDA { return V::if_less(a, V::zero(), V::mul(a, b), a); });
    case Formula::affine:
      return map_elements<V, 3>(e, [](Reg a, Reg b, Reg c) UIF_LAMBDA { return V::fma(a, b, c); });
    case Formula::snake:
      return map_elements<V, 3>(e, [](Reg a, Reg b, Reg c) UIF_LAMBDA {
        return V::fma(Elementary<V>::squared_sine(V::mul(a, b)), c, a);
      });
  }
}

template <class V, class A, class B>
void add_quantized(const Elements& elements, Quantization qa, Quantization qb, Quantization qout,
                   bool is_signed) {
  const Elements e = elements;
  const auto real = [](auto x, Quantization q) UIF_LAMBDA {
    return V::mul(V::sub(x, V::broadcast(static_cast<float>(q.zero_point))), V::broadcast(q.scale));
  };
  const auto low = V::broadcast(e.low), high = V::broadcast(e.high), scale = V::broadcast(qout.scale);
  const auto zero_point = static_cast<int16_t>(qout.zero_point);
  for (int64_t row = 0; row < e.rows; ++row) {
    const A* a = as<A>(e.operands[0].data + row * e.operands[0].stride);
    const B* b = as<B>(e.operands[1].data + row * e.operands[1].stride);
    byte* out = e.out + row * e.out_stride;
    for (int64_t i = 0; i < e.count; i += 4 * V::kLanes) {
      typename V::Reg steps[4];
      UIF_UNROLL
      for (int v = 0; v < 4; ++v) {
        const int64_t at = i + v * V::kLanes;
        steps[v] =
            clamp<V>(V::div(V::add(real(V::load(a + at), qa), real(V::load(b + at), qb)), scale), low, high);
      }
      V::store_bytes(out + i, steps, byte_format(is_signed, zero_point));
    }
  }
}

}  // namespace
}  // namespace uif::kernels
