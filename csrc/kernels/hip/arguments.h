// What the host passes to a kernel. python/uif_native/_backends/hip/arguments.py mirrors these structures.
//
// Every operation is a batch of (rows x depth) by (depth x columns) products. In a convolution a row is an
// output position, a column is a filter, the depth runs over (tap, channel), and the batch over groups.
#pragma once

namespace uif::hip {

// Device code is built without any C or C++ library.
using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;

enum class Type : i32 { float32, float16, bfloat16, int32, int8, uint8 };
enum class Activation : i32 {
  none,
  clamp,
  leaky_relu,
  sigmoid,
  silu,
  hardsigmoid,
  hardswish,
  gelu,
  gelu_tanh,
  tanh,
};

struct Problem {
  u32 first_group;  // a grid too large for one launch is covered by several
  u32 rows, columns, depth;
  u32 inner_batch;  // batch = outer * inner_batch + inner
  u32 extent[3];    // a row is (image, z, y, x); these are the sizes of z, y and x
};

// Strides count elements and may be zero or negative. A plain matrix uses only the last row stride.
struct View {
  void* data;
  i64 batch_stride[2];
  i64 row_stride[4];
  i64 column_stride;
  Type type;
};

// Output position p and tap t read the input at p * stride + t * dilation - padding, on each axis.
struct Window {
  i32 input[3], kernel[3], stride[3], dilation[3], padding[3];
  u32 channels;  // of one group
};

// result = activation(alpha * sum + bias[channel] + beta * residual)
// An int32 result is sum + bias + residual, clamped to `bounds`. An 8-bit result is quantized.
struct Epilogue {
  const void* bias;               // or null
  const float* scale;             // or null; for 8-bit operands, a factor of alpha
  const i32* weight_zero_points;  // or null; replaces weight_zero_point
  Type bias_type;
  u32 column_step, batch_step;  // channel = column * column_step + inner batch * batch_step
  i32 input_zero_point, weight_zero_point, output_zero_point;
  float alpha, beta, output_scale;
  Activation activation;
  float parameter[2];
  i32 bounds[2];
};

// What `copy` makes of a value: (value - zero_point) * scale.
struct Conversion {
  float scale, zero_point;
};

}  // namespace uif::hip
