// The entry points of a code object. This file is compiled once for each architecture in the manifest.

#include "depthwise.h"
#include "gemm.h"

using namespace uif::hip;

#define UIF_OPERANDS Problem problem, View a, View b, View result, View residual, Epilogue epilogue

#define UIF_TILED_KERNELS(name, T, size)                              \
  UIF_KERNEL(gemm_##name##_##size, UIF_OPERANDS) {                    \
    UIF_SHARED GemmMemory<T, size> lds;                               \
    gemm(lds, problem, a, b, result, residual, epilogue);             \
  }                                                                   \
  UIF_KERNEL(conv_##name##_##size, UIF_OPERANDS, Window window) {     \
    UIF_SHARED GemmMemory<T, size> lds;                               \
    convolve(lds, problem, a, b, result, residual, epilogue, window); \
  }

#define UIF_KERNELS(name, T)                                           \
  UIF_TILED_KERNELS(name, T, 64)                                       \
  UIF_TILED_KERNELS(name, T, 128)                                      \
  UIF_KERNEL(depthwise_##name, UIF_OPERANDS, Window window) {          \
    UIF_SHARED DepthwiseMemory<T> lds;                                 \
    depthwise(lds, problem, a, b, result, residual, epilogue, window); \
  }

UIF_KERNELS(float32, float)
UIF_KERNELS(float16, f16)
UIF_KERNELS(bfloat16, bf16)
UIF_KERNELS(int8, i8)

#include "kernels/elementwise.h"
#include "kernels/gather.h"
#include "kernels/pool.h"
#include "kernels/rows.h"
