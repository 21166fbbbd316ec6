// Sums along rows and down columns, and the operators that are built on them.
#pragma once

#include "kernels/tensor/formulas.h"

namespace uif::kernels {
namespace {

template <class V>
UIF_INLINE typename V::Reg zero_unused_lanes(typename V::Reg x, WholeVector<V>) {
  return x;
}
template <class V>
UIF_INLINE typename V::Reg zero_unused_lanes(typename V::Reg x, FirstLanes<V> access) {
  float lanes[V::kLanes];
  V::store(lanes, x);
  return access.load(lanes);
}

// The sum of term(i, access) over a row. Blocks are added in double, so a long row loses no accuracy.
template <class V, class Term>
UIF_INLINE double sum_terms(int64_t count, Term term) {
  constexpr int64_t kBlock = 32 * V::kLanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    auto sum = V::zero();
    for_each_vector<V>(lesser(kBlock, count - first), [&](int64_t i, auto access) UIF_LAMBDA {
      sum = V::add(sum, zero_unused_lanes<V>(term(first + i, access), access));
    });
    total += V::sum(sum);
  }
  return total;
}

template <class V>
UIF_NOINLINE double row_sum(const float* x, int64_t count) {
  return sum_terms<V>(count, [&](int64_t i, auto access) UIF_LAMBDA { return access.load(x + i); });
}

// A NaN may be missed, which softmax can afford: its sum finds it.
template <class V>
UIF_INLINE float row_maximum(const float* x, int64_t count) {
  float lanes[V::kLanes];
  if (count >= V::kLanes) {
    auto found = V::load(x + count - V::kLanes);
    for (int64_t i = 0; i + V::kLanes < count; i += V::kLanes) found = V::max(found, V::load(x + i));
    V::store(lanes, found);
    x = lanes;
    count = V::kLanes;
  }
  float found = x[0];
  UIF_NO_UNROLL
  for (int64_t i = 1; i < count; ++i) found = greater(found, x[i]);
  return found;
}

// A smaller sum of powers is one maximum's 1 and a rest, whose digits log-softmax keeps by summing it apart.
constexpr float kSumOfOneMaximum = 1.5f;

template <class V>
UIF_INLINE typename V::Reg unless_maximum(typename V::Reg shifted, typename V::Reg power) {
  return V::if_less(shifted, V::zero(), power, V::zero());
}

template <class V>
double log_of_sum(const float* shifted, int64_t count, double sum) {
  if (!(sum < kSumOfOneMaximum)) return ::log(sum);
  return ::log1p(sum_terms<V>(count, [&](int64_t i, auto access) UIF_LAMBDA {
    const auto x = access.load(shifted + i);
    return unless_maximum<V>(x, Math<V>::exp(x));
  }));
}

template <class V>
void row_softmax(const float* x, float* out, int64_t count, bool log) {
  const auto top = V::broadcast(row_maximum<V>(x, count));
  const double sum = sum_terms<V>(count, [&](int64_t i, auto access) UIF_LAMBDA {
    const auto shifted = V::sub(access.load(x + i), top), power = Math<V>::exp(shifted);
    access.store(out + i, log ? shifted : power);
    return power;
  });
  const auto scale = V::broadcast(log ? 1 : static_cast<float>(1 / sum));
  const auto shift = V::broadcast(log ? static_cast<float>(-log_of_sum<V>(out, count, sum)) : 0);
  for_each_vector<V>(count, [&](int64_t i, auto access) UIF_LAMBDA {
    access.store(out + i, V::fma(access.load(out + i), scale, shift));
  });
}

template <class V>
void column_softmax(const Columns& columns, byte* out, bool log) {
  const Columns c = columns;
  for_each_vector<V>(c.count, [&](int64_t i, auto access) UIF_LAMBDA {
    const auto source = [&](int64_t row)
                            UIF_LAMBDA { return access.load(as<float>(c.x + row * c.stride) + i); };
    const auto target = [&](int64_t row) UIF_LAMBDA { return as<float>(out + row * c.stride) + i; };
    auto top = source(0), sum = V::zero(), lost = V::zero(), rest = V::zero();
    for (int64_t row = 1; row < c.rows; ++row) top = V::max(top, source(row));
    for (int64_t row = 0; row < c.rows; ++row) {
      const auto shifted = V::sub(source(row), top), power = Math<V>::exp(shifted);
      access.store(target(row), log ? shifted : power);
      const auto term = V::add(power, lost), next = V::add(sum, term);  // Kahan's summation
      lost = V::sub(term, V::sub(next, sum));
      sum = next;
      rest = V::add(rest, unless_maximum<V>(shifted, power));
    }
    auto scale = V::div(V::broadcast(1), sum), shift = V::zero();
    if (log) {
      float lanes[V::kLanes];
      V::store(lanes, V::if_less(sum, V::broadcast(kSumOfOneMaximum), rest, V::sub(sum, V::broadcast(1))));
      UIF_NO_UNROLL
      for (int lane = 0; lane < V::kLanes; ++lane) lanes[lane] = -::log1pf(lanes[lane]);
      scale = V::broadcast(1);
      shift = V::load(lanes);
    }
    for (int64_t row = 0; row < c.rows; ++row)
      access.store(target(row), V::fma(access.load(target(row)), scale, shift));
  });
}

template <class V>
void row_layer_norm(const float* x, const float* scale, const float* bias, float* out, int64_t count,
                    double epsilon) {
  const auto size = static_cast<double>(count);
  const auto mean = V::broadcast(static_cast<float>(row_sum<V>(x, count) / size));
  const double squares = sum_terms<V>(count, [&](int64_t i, auto access) UIF_LAMBDA {
    const auto distance = V::sub(access.load(x + i), mean);
    return V::mul(distance, distance);
  });
  const auto gain = V::broadcast(static_cast<float>(1 / ::sqrt(squares / size + epsilon)));
  for_each_vector<V>(count, [&](int64_t i, auto access) UIF_LAMBDA {
    const auto normal = V::mul(V::sub(access.load(x + i), mean), gain);
    access.store(out + i, V::fma(normal, access.load(scale + i), access.load(bias + i)));
  });
}

template <class V>
void column_maxima(const Columns& columns, float sign, float* out) {
  const Columns c = columns;
  for_each_vector<V>(c.count, [&](int64_t i, auto access) UIF_LAMBDA {
    Largest<V> largest;
    for (int64_t row = 0; row < c.rows; ++row)
      largest.see(V::mul(access.load(as<float>(c.x + row * c.stride) + i), V::broadcast(sign)));
    access.store(out + i, largest.value());
  });
}

// The row is folded into one vector's width.
template <class V>
float maximum_of(const float* x, int64_t count, float sign) {
  const int64_t rows = count / V::kLanes;
  float lanes[V::kLanes], found = -HUGE_VALF;
  column_maxima<V>({reinterpret_cast<const byte*>(x), sizeof lanes, rows, V::kLanes}, sign, lanes);
  bool has_nan = false;
  const auto take = [&](float value) UIF_LAMBDA { found = greater(found, value), has_nan |= value != value; };
  for (const float value : lanes) take(value);
  for (int64_t i = rows * V::kLanes; i < count; ++i) take(x[i] * sign);
  return has_nan ? NAN : found;
}

template <class V>
void column_sums(const Columns& columns, float* sums, float* squares) {
  const Columns c = columns;
  for_each_vector<V>(c.count, [&](int64_t i, auto access) UIF_LAMBDA {
    // Alternate rows have sums of their own, so that an addition need not wait for the last.
    const auto sum_of = [&](auto term) UIF_LAMBDA {
      const auto at = [&](int64_t row)
                          UIF_LAMBDA { return term(access.load(as<float>(c.x + row * c.stride) + i)); };
      auto even = c.rows % 2 ? at(c.rows - 1) : V::zero(), odd = V::zero();
      for (int64_t row = 0; row + 1 < c.rows; row += 2) {
        even = V::add(even, at(row));
        odd = V::add(odd, at(row + 1));
      }
      return V::add(even, odd);
    };
    const auto sum = sum_of([](auto x) UIF_LAMBDA { return x; });
    access.store(sums + i, sum);
    if (!squares) return;
    const auto mean = V::div(sum, V::broadcast(static_cast<float>(c.rows)));
    access.store(squares + i,
                 sum_of([&](auto x) UIF_LAMBDA { return V::mul(V::sub(x, mean), V::sub(x, mean)); }));
  });
}

}  // namespace
}  // namespace uif::kernels
