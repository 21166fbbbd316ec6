// What the kernels that are shared with HIP are written in, as OpenCL says it.

typedef char i8;
typedef uchar u8;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;

#define UIF_DEVICE static inline __attribute__((always_inline))
#define UIF_SHARED __local
#define UIF_UNROLL _Pragma("unroll")
#define UIF_ROLLED _Pragma("unroll 1")
// Otherwise a compiler may take so many registers that the device's largest work-group no longer fits.
#define UIF_KERNEL(name, ...) \
  __kernel __attribute__((reqd_work_group_size(kGroupSize, 1, 1))) void name(__VA_ARGS__)
#define UIF_INFINITY INFINITY

// A buffer is a handle, so an array within one takes two arguments.
#define GLOBAL __global
#define BUFFER(name) __global char *name##_buffer, long name##_offset
#define DATA(name) ((__global void*)(name##_buffer + name##_offset))
#define MATH(function) function

#define thread_index() ((u32)get_local_id(0))
#define group_index(first_group) ((u32)get_group_id(0))
#define meet() barrier(CLK_LOCAL_MEM_FENCE)
#define float_of_bits as_float
#define bits_of_float as_uint
#define load_float16(data, index) vload_half(0, (const __global half*)(data) + (index))
#define store_float16(data, index, value) vstore_half(value, 0, (__global half*)(data) + (index))
