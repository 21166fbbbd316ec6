// What the kernels that are shared with OpenCL are written in, as HIP says it.
#pragma once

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

#define GLOBAL
#define BUFFER(name) void* name
#define DATA(name) name
#define MATH(function) __builtin_##function##f
#define UIF_INFINITY __builtin_inff()

namespace uif::hip {

// Device code is built without any C or C++ library.
using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f16 = _Float16;

constexpr int kGroupSize = 256;

UIF_DEVICE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
UIF_DEVICE u32 group_index(u32 first_group) { return first_group + __builtin_amdgcn_workgroup_id_x(); }

UIF_DEVICE void meet() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

UIF_DEVICE float float_of_bits(u32 bits) { return __builtin_bit_cast(float, bits); }
UIF_DEVICE u32 bits_of_float(float value) { return __builtin_bit_cast(u32, value); }
UIF_DEVICE float load_float16(const void* data, i64 index) { return static_cast<const f16*>(data)[index]; }
UIF_DEVICE void store_float16(void* data, i64 index, float value) {
  static_cast<f16*>(data)[index] = static_cast<f16>(value);
}

#include "kernels/arguments.h"
#include "kernels/numbers.h"

}  // namespace uif::hip
