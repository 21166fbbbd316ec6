// The sparse product that keeps x86's saturating byte multiply exact.
#pragma once

#include "kernels/multiply.h"
#include "kernels/products.h"

namespace uif::kernels {
namespace {

template <class P>
void multiply_correction(const CorrectionProduct& product) {
  using Sums = typename P::Sums;
  constexpr int64_t kRowBytes = kCorrectionRows * 4, kVectorBytes = Sums::kLanes * 4;
  const CorrectionProduct p = product;
  const auto for_each_vector_of_rows = [&](auto body) UIF_LAMBDA {
    UIF_UNROLL
    for (int64_t at = 0; at < kRowBytes; at += kVectorBytes) {
      if (at >= p.rows * 4) break;
      body(at);
    }
  };
  for (int64_t j = 0; j < p.columns; ++j) {
    const auto start = Sums::broadcast(p.start ? p.start[j] : 0);
    for_each_vector_of_rows([&](int64_t at) UIF_LAMBDA { Sums::store(p.sums + j * kRowBytes + at, start); });
  }
  for (const CorrectionTerm* term = p.begin; term != p.end; ++term) {
    const auto weights = Sums::broadcast(static_cast<int32_t>(term->weights));
    const byte* a = p.a + term->step * kRowBytes;
    byte* sums = p.sums + (term->column - p.first_column) * kRowBytes;
    for_each_vector_of_rows([&](int64_t at) UIF_LAMBDA {
      Sums::store(sums + at, P::multiply_add(Sums::load(a + at), weights, Sums::load(sums + at)));
    });
  }
}

template <class Integers, class Floats, class Tiles>
Engine make_saturating_engine() {
  using P = BytePairProduct<Integers, Floats>;
  Engine engine = make_engine<P, Tiles>();
  engine.multiply_correction = multiply_correction<P>;
  return engine;
}

}  // namespace
}  // namespace uif::kernels
