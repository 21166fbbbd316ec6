// A product tells the micro-kernel how to load A and B, multiply them into a sum, and turn that into a
// result.
#pragma once

#include "kernels/common.h"

namespace uif::kernels {
namespace {

template <class V>
struct FloatProduct {
  using A = typename V::Scalar;
  using B = A;
  using Sums = V;
  using Results = V;
  using Operand = typename V::Reg;
  static constexpr int kGroup = 1;
  static constexpr int kSumsInFlight = 8;  // two multiply-adds a cycle, each four cycles long

  static UIF_INLINE Operand broadcast(const byte* p) { return V::broadcast(*as<A>(p)); }
  template <class Stored>
  static UIF_INLINE Operand load(const Stored* p) {
    return V::load(p);
  }
  static UIF_INLINE Operand multiply_add(Operand a, Operand b, Operand sum) {
#if defined(__GNUC__) && !defined(__clang__) && defined(__FMA__)
    // Given the choice of the instruction's three forms, GCC shuffles the sums about and spills them.
    if constexpr (sizeof(A) == sizeof(float)) {
      __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    } else {
      __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    }
#else
    sum = V::fma(a, b, sum);
    UIF_PIN(sum);
#endif
    return sum;
  }
  static UIF_INLINE Operand result(Operand sum) { return sum; }
};

// The base of products that take a 32-bit lane's worth of narrow elements at a time.
template <class Integers, class Floats, class ElementA, class ElementB>
struct LaneProduct {
  using A = ElementA;
  using B = ElementB;
  using Sums = Integers;
  using Results = Floats;
  using Operand = typename Integers::Reg;
  static constexpr int kGroup = 4 / sizeof(A);
  static constexpr int kSumsInFlight = 8;

  static UIF_INLINE Operand broadcast(const byte* p) {
    return Integers::broadcast(read_unaligned<int32_t>(p));
  }
  static UIF_INLINE Operand load(const B* p) { return Integers::load(p); }
  static UIF_INLINE typename Floats::Reg result(Operand sum) { return Floats::from(sum); }
};

// Pairs of 16-bit integers. Unlike x86's byte instruction, this never saturates on 8-bit data.
template <class Integers, class Floats>
struct PairProduct : LaneProduct<Integers, Floats, int16_t, int16_t> {
  using Operand = typename Integers::Reg;
  static constexpr int kSumsInFlight = 6;

  static UIF_INLINE Operand load(const int16_t* p) { return Integers::load(p); }
  static UIF_INLINE Operand load(const int8_t* p) { return Integers::load_widened(p); }
  static UIF_INLINE Operand multiply_add(Operand a, Operand b, Operand sum) {
    return Integers::add_pair_products(a, b, sum);
  }
};

// x86's byte instruction, which sums each pair of products in 16 bits. ops/correction.h keeps that exact.
template <class Integers, class Floats>
struct BytePairProduct : LaneProduct<Integers, Floats, uint8_t, int8_t> {
  using Operand = typename Integers::Reg;
  static constexpr int kSumsInFlight = 4;

  static UIF_INLINE Operand multiply_add(Operand a, Operand b, Operand sum) {
    return Integers::add_byte_products(a, b, sum);
  }
};

}  // namespace
}  // namespace uif::kernels
