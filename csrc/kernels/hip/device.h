// Operands, element types and memory access: what the products are written in.
#pragma once

#include "dialect.h"

namespace uif::hip {

// The host passes each address before the structure that describes it.
struct Address {
  void* data;
};
struct View : Address, Strides {};

// Each has a value for every channel, or is null.
struct Vectors {
  const void* bias;
  const float* scale;             // for 8-bit operands
  const i32* weight_zero_points;  // replaces weight_zero_point
};
struct Epilogue : Vectors, Finish {};

using bf16 = u16;

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N>
using Vector = typename VectorOf<T, N>::type;

// The unit of staging: the widest load there is.
using Chunk = Vector<u32, 4>;
template <class T>
constexpr int kPerChunk = sizeof(Chunk) / sizeof(T);

// 8-bit operands of either sign run as i8 and sum in i32; all others sum in float.
template <class T>
constexpr bool kIsInteger = sizeof(T) == 1;
template <class T>
struct SumOf {
  using type = float;
};
template <>
struct SumOf<i8> {
  using type = i32;
};
template <class T>
using Sum = typename SumOf<T>::type;

// Holds a value in a vector register and hides where it came from. Left alone, the compiler keeps every
// uniform value and every loop-invariant comparison in scalar registers, and runs out of them.
template <class T>
UIF_DEVICE T per_lane(T value) {
#ifdef __HIP_DEVICE_COMPILE__
  asm volatile("" : "+v"(value));
#endif
  return value;
}

UIF_DEVICE u32 ceil_div(u32 value, u32 divisor) { return (value + divisor - 1) / divisor; }

template <class To, class From>
UIF_DEVICE To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

UIF_DEVICE float widen(float value) { return value; }
UIF_DEVICE float widen(f16 value) { return value; }
UIF_DEVICE float widen(bf16 value) { return widen_bfloat16(value); }
UIF_DEVICE i32 widen(i8 value) { return value; }

// Flipping its top bit turns a uint8 into an int8 that is 128 less; the zero point moves with it.
template <class T>
UIF_DEVICE u32 sign_flip(const View& view) {
  return kIsInteger<T> && view.type == kUint8 ? 0x80808080 : 0;
}
UIF_DEVICE i32 signed_zero_point(i32 zero_point, const View& view) {
  return zero_point - (view.type == kUint8 ? 128 : 0);
}

template <class T>
UIF_DEVICE u32 load_bits(const T* element) {
  if constexpr (sizeof(T) == 4) return *reinterpret_cast<const u32*>(element);
  if constexpr (sizeof(T) == 2) return *reinterpret_cast<const u16*>(element);
  return *reinterpret_cast<const u8*>(element);
}

// Builds a chunk element by element, four loads in flight at a time. Each call of `next(element, fill)` says
// whether the element is present. If not, `fill` stands in, and `spare` is read instead to save a branch.
template <class T, class Next>
UIF_DEVICE Chunk gather(const T* spare, Next next) {
  constexpr int kBits = 8 * sizeof(T), kWords = sizeof(T);
  Chunk chunk = {};
  UIF_ROLLED
  for (int round = 0; round < 4 / kWords; ++round) {
    u32 words[kWords] = {};
    UIF_UNROLL
    for (int e = 0; e < 4; ++e) {
      const T* element;
      u32 fill;
      const bool present = next(element, fill);
      const u32 bits = load_bits(present ? element : spare);
      words[e * kBits / 32] |= (present ? bits : fill & 0xff) << (e * kBits % 32);
    }
    UIF_UNROLL
    for (int w = 0; w < kWords; ++w) chunk = Chunk{chunk[1], chunk[2], chunk[3], words[w]};
  }
  return chunk;
}

// Up to one chunk of evenly spaced elements. The rest of the chunk is `fill`.
template <class T>
struct Run {
  const T* first;
  i64 step;
  i32 count;

  // Takes the runs that need at most one load, and does not wait for it.
  UIF_DEVICE Chunk prefetch(u32 fill) const {
    Chunk chunk = Chunk{} + fill;
    // Global memory needs no more than an element's alignment.
    if (is_whole()) __builtin_memcpy(&chunk, first, sizeof chunk);
    return chunk;
  }

  // Takes the others.
  UIF_DEVICE Chunk complete(Chunk prefetched, u32 fill) const {
    if (is_whole() || count <= 0) return prefetched;
    Run rest = *this;
    return gather(first, [&](const T*& element, u32& bits) {
      element = rest.first;
      bits = fill;
      rest.first += step;
      return rest.count-- > 0;
    });
  }

  UIF_DEVICE bool is_whole() const { return step == 1 && count >= kPerChunk<T>; }
};

// Where a work-group's tile lies in the result. Neighbouring groups share rows, and so input in the cache.
struct Tile {
  u32 row, column, outer_batch, inner_batch;

  UIF_DEVICE Tile(const Problem& problem, u32 rows, u32 columns) {
    const u32 across = ceil_div(problem.columns, columns), down = ceil_div(problem.rows, rows);
    const u32 group = group_index(problem.first_group), batch = group / across / down;
    column = group % across * columns;
    row = group / across % down * rows;
    outer_batch = batch / problem.inner_batch;
    inner_batch = batch % problem.inner_batch;
  }

  UIF_DEVICE i64 batch_offset(const View& view) const {
    return outer_batch * view.batch_stride[0] + inner_batch * view.batch_stride[1];
  }
};

}  // namespace uif::hip
