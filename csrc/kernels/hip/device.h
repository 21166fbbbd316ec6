// The work-group, element types and memory access: what every kernel is written in.
#pragma once

#include "arguments.h"

// A host build, which emulates the GPU, defines these and the builtins for itself.
#ifdef __HIP_DEVICE_COMPILE__
#define UIF_DEVICE __attribute__((device, always_inline)) inline
#define UIF_SHARED __attribute__((shared))
#define UIF_UNROLL _Pragma("unroll")
#define UIF_ROLLED _Pragma("nounroll")
#define UIF_KERNEL(name, ...)                                                                        \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(kGroupSize, kGroupSize))) void name( \
      __VA_ARGS__)
#endif

namespace uif::hip {

constexpr int kGroupSize = 256;

using f16 = _Float16;
using bf16 = u16;  // the upper half of a float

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

UIF_DEVICE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
UIF_DEVICE u32 group_index(const Problem& problem) {
  return problem.first_group + __builtin_amdgcn_workgroup_id_x();
}

UIF_DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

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
UIF_DEVICE float widen(bf16 value) { return bit_cast<float>(u32{value} << 16); }
UIF_DEVICE i32 widen(i8 value) { return value; }

UIF_DEVICE bf16 round_to_bfloat16(float value) {
  const u32 bits = bit_cast<u32>(value);
  if (value != value) return bits >> 16 | 0x40;  // rounding could carry a NaN into infinity
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

UIF_DEVICE float load_as_float(const void* data, Type type, i64 index) {
  if (type == Type::float32) return static_cast<const float*>(data)[index];
  if (type == Type::int32) return static_cast<const i32*>(data)[index];
  if (type == Type::int8) return static_cast<const i8*>(data)[index];
  if (type == Type::uint8) return static_cast<const u8*>(data)[index];
  const u16 bits = static_cast<const u16*>(data)[index];
  return type == Type::float16 ? widen(bit_cast<f16>(bits)) : widen(bits);
}

// For an 8-bit type, `value` is already a whole number in range.
UIF_DEVICE void store_float(void* data, Type type, i64 index, float value) {
  if (type == Type::float32) {
    static_cast<float*>(data)[index] = value;
  } else if (type == Type::int8 || type == Type::uint8) {
    static_cast<u8*>(data)[index] = static_cast<i32>(value);
  } else {
    static_cast<u16*>(data)[index] =
        type == Type::float16 ? bit_cast<u16>(static_cast<f16>(value)) : round_to_bfloat16(value);
  }
}

// Flipping its top bit turns a uint8 into an int8 that is 128 less; the zero point moves with it.
template <class T>
UIF_DEVICE u32 sign_flip(const View& view) {
  return kIsInteger<T> && view.type == Type::uint8 ? 0x80808080 : 0;
}
UIF_DEVICE i32 signed_zero_point(i32 zero_point, const View& view) {
  return zero_point - (view.type == Type::uint8 ? 128 : 0);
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
    const u32 group = group_index(problem), batch = group / across / down;
    column = group % across * columns;
    row = group / across % down * rows;
    outer_batch = batch / problem.inner_batch;
    inner_batch = batch % problem.inner_batch;
  }

  UIF_DEVICE i64 batch_offset(const View& view) const {
    return outer_batch * view.batch_stride[0] + inner_batch * view.batch_stride[1];
  }
};

// A row, taken apart.
struct Position {
  u32 image, at[3];

  UIF_DEVICE Position(const Problem& problem, u32 row) {
    UIF_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      at[axis] = row % problem.extent[axis];
      row /= problem.extent[axis];
    }
    image = row;
  }

  UIF_DEVICE i64 offset(const View& view) const {
    const i64* stride = view.row_stride;
    return image * stride[0] + at[0] * stride[1] + at[1] * stride[2] + at[2] * stride[3];
  }
};

}  // namespace uif::hip
