// What the host passes to a kernel. ../arguments.py mirrors these structures, whose sizes are multiples of 8.
//
// This folder is written in the C that HIP and OpenCL share. Each has a dialect.h that supplies the rest.
// A kernel's first structure begins with `first_group`, since a large grid may take several launches.

enum { kFloat32, kFloat16, kBfloat16, kInt32, kInt8, kUint8, kInt64, kBool };

enum { kNone, kClamp, kLeakyRelu, kSigmoid, kSilu, kHardSigmoid, kHardSwish, kGelu, kGeluTanh, kTanh };
typedef struct {
  i32 kind;
  float first, second;
} Activation;

// A batch of (rows x depth) by (depth x columns) products. In a convolution a row is an output position, a
// column is a filter, the depth runs over (tap, channel), and the batch over groups.
typedef struct {
  u32 first_group;
  u32 rows, columns, depth;
  u32 inner_batch;  // batch = outer * inner_batch + inner
  u32 extent[3];    // a row is (image, z, y, x); these are the sizes of z, y and x
} Problem;

// They count elements and may be zero or negative. A plain matrix uses only the last row stride.
typedef struct {
  i64 batch_stride[2];
  i64 row_stride[4];
  i64 column_stride;
  i32 type, spare;
} Strides;

// Output position p and tap t read the input at p * stride + t * dilation - padding, on each axis.
typedef struct {
  i32 input[3], taps[3], stride[3], dilation[3], padding[3];
  u32 channels;  // of one group
} Window;

// result = activation(alpha * scale[channel] * sum + bias[channel] + beta * residual)
// An int32 result is sum + bias + residual, clamped to `bounds`. An 8-bit result is quantized.
typedef struct {
  i32 bias_type;
  u32 column_step, batch_step;  // channel = column * column_step + inner batch * batch_step
  i32 input_zero_point, weight_zero_point, output_zero_point;
  float alpha, beta, output_scale;
  Activation activation;
  i32 bounds[2];
} Finish;

// Four arrays that are walked together, the result first. The innermost axis comes first too.
typedef struct {
  u32 first_group, count, rank, spare;
  u32 sizes[6];
  i64 strides[6][4];
  i32 types[4];
} Walk;
