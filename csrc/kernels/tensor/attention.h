// What lies between a transformer's products: a softmax that is taken in pieces, and RMS normalisation.
#pragma once

#include "kernels/tensor/reductions.h"

namespace uif::kernels {
namespace {

// A NaN may be missed, as in row_maximum.
template <class V>
UIF_INLINE float largest_lane(typename V::Reg x) {
  float lanes[V::kLanes];
  V::store(lanes, x);
  UIF_UNROLL
  for (int i = 0; i < V::kLanes / 2; ++i) lanes[i] = greater(lanes[i], lanes[i + V::kLanes / 2]);
  UIF_UNROLL
  for (int i = 0; i < V::kLanes / 4; ++i) lanes[i] = greater(lanes[i], lanes[i + V::kLanes / 4]);
  UIF_UNROLL
  for (int i = 1; i < V::kLanes / 4; ++i) lanes[0] = greater(lanes[0], lanes[i]);
  return lanes[0];
}

// All the maxima come first, so that no row's powers wait for one.
template <class V>
void exponentiate(const Scores& scores) {
  const Scores s = scores;
  for (int64_t row = 0; row < s.rows; ++row) {
    const float* x = as<float>(s.x + row * s.stride);
    auto even = V::broadcast(s.maxima[row]), odd = V::load(x + s.count - V::kLanes);
    for (int64_t i = 0; i + V::kLanes < s.count; i += 2 * V::kLanes) {
      even = V::max(even, V::load(x + i));
      odd = V::max(odd, V::load(x + i + V::kLanes));
    }
    s.maxima[row] = largest_lane<V>(V::max(even, odd));
  }
  for (int64_t row = 0; row < s.rows; ++row) {
    float* x = as<float>(s.x + row * s.stride);
    const auto top = V::broadcast(s.maxima[row]);
    auto sum = V::zero();
    for (int64_t i = 0; i < s.count; i += V::kLanes) {
      const auto power = Math<V>::exp(V::sub(V::load(x + i), top));
      V::store(x + i, power);
      sum = V::add(sum, power);
    }
    s.sums[row] = V::sum(sum);
  }
}

template <class V>
void row_rms_norm(const float* x, const float* scale, float* out, int64_t count, double epsilon) {
  const double squares = sum_terms<V>(count, [&](int64_t i, auto access) UIF_LAMBDA {
    return V::mul(access.load(x + i), access.load(x + i));
  });
  const double mean = squares / static_cast<double>(count);
  const auto gain = V::broadcast(static_cast<float>(1 / ::sqrt(mean + epsilon)));
  for_each_vector<V>(count, [&](int64_t i, auto access) UIF_LAMBDA {
    access.store(out + i, V::mul(V::mul(access.load(x + i), gain), access.load(scale + i)));
  });
}

}  // namespace
}  // namespace uif::kernels
