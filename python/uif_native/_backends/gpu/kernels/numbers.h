// Elements of a type that is known only in a run, and the arithmetic that every kernel may end with.

UIF_DEVICE float bounded(float x, float low, float high) {
  return x < low ? low : x > high ? high : x;  // unlike min and max, this keeps a NaN
}

UIF_DEVICE float larger(float x, float y) { return x > y || x != x ? x : y; }
UIF_DEVICE float smaller(float x, float y) { return x < y || x != x ? x : y; }

// A long sum is taken in parts of so many terms, since a large total would round away the digits of each.
enum { kTermsInPart = 1024 };

// bfloat16 is the upper half of a float.
UIF_DEVICE float widen_bfloat16(u16 bits) { return float_of_bits((u32)bits << 16); }

UIF_DEVICE u16 round_to_bfloat16(float value) {
  const u32 bits = bits_of_float(value);
  if (value != value) return bits >> 16 | 0x40;  // rounding could carry a NaN into infinity
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Of any type but int64.
UIF_DEVICE float load_as_float(const GLOBAL void* data, i32 type, i64 index) {
  if (type == kFloat32) return ((const GLOBAL float*)data)[index];
  if (type == kFloat16) return load_float16(data, index);
  if (type == kBfloat16) return widen_bfloat16(((const GLOBAL u16*)data)[index]);
  if (type == kInt32) return ((const GLOBAL i32*)data)[index];
  if (type == kInt8) return ((const GLOBAL i8*)data)[index];
  return ((const GLOBAL u8*)data)[index];
}

// For a type of one byte, `value` is already a whole number in range.
UIF_DEVICE void store_float(GLOBAL void* data, i32 type, i64 index, float value) {
  if (type == kFloat32) {
    ((GLOBAL float*)data)[index] = value;
  } else if (type == kFloat16) {
    store_float16(data, index, value);
  } else if (type == kBfloat16) {
    ((GLOBAL u16*)data)[index] = round_to_bfloat16(value);
  } else {
    ((GLOBAL u8*)data)[index] = (i32)value;
  }
}

UIF_DEVICE i64 load_whole(const GLOBAL void* data, i32 type, i64 index) {
  if (type == kInt64) return ((const GLOBAL i64*)data)[index];
  if (type == kInt32) return ((const GLOBAL i32*)data)[index];
  if (type == kInt8) return ((const GLOBAL i8*)data)[index];
  const u8 byte = ((const GLOBAL u8*)data)[index];
  return type == kBool ? byte != 0 : byte;  // In NumPy, any byte but 0 is true.
}

UIF_DEVICE void store_whole(GLOBAL void* data, i32 type, i64 index, i64 value) {
  if (type == kInt64) {
    ((GLOBAL i64*)data)[index] = value;
  } else if (type == kInt32) {
    ((GLOBAL u32*)data)[index] = (u32)value;
  } else if (type >= kInt8) {
    ((GLOBAL u8*)data)[index] = type == kBool ? value != 0 : (u8)value;
  } else {
    store_float(data, type, index, (float)value);
  }
}

// The normal distribution function, by Abramowitz and Stegun's 7.1.26 (within 1.5e-7): HIP has no erff here.
UIF_DEVICE float normal_cdf(float x) {
  const float z = MATH(fabs)(x) * 0.70710678f, t = 1 / (1 + 0.3275911f * z);
  const float series =
      t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  const float tail = 0.5f * series * MATH(exp)(-z * z);
  return x < 0 ? tail : 1 - tail;
}

// Near zero 1 + x loses the digits of x, and the series does not.
UIF_DEVICE float log_of_one_plus(float x) {
  return x < 0.03f ? x * (1 + x * (-1.0f / 2 + x * (1.0f / 3 - x * (1.0f / 4)))) : MATH(log)(1 + x);
}

UIF_DEVICE float activate(Activation activation, float x) {
  const i32 kind = activation.kind;
  if (kind == kNone) return x;
  if (kind == kClamp) return bounded(x, activation.first, activation.second);
  if (kind == kLeakyRelu) return x < 0 ? x * activation.first : x;
  if (kind == kHardSigmoid) return bounded(activation.first * x + activation.second, 0, 1);
  if (kind == kHardSwish) return x * bounded(x * (1.0f / 6) + 0.5f, 0, 1);
  if (kind == kGelu) return x * normal_cdf(x);

  // The rest share one exponential, since tanh x = 2 sigmoid(2x) - 1.
  const float square = x * x;
  const float slope = kind == kGeluTanh ? 1.59576912f + 0.0713548163f * square : kind == kTanh ? 2 : 1;
  const float gate = 1 / (1 + MATH(exp)(-slope * x));
  if (kind != kTanh) return kind == kSigmoid ? gate : x * gate;
  // Near zero that form cancels, and the series does not.
  return square < 0.01f ? x + x * square * (square * (2.0f / 15) - 1.0f / 3) : 2 * gate - 1;
}

UIF_DEVICE float quantize(float x, float scale, float zero_point, i32 type) {
  const float low = type == kInt8 ? -128 : 0;
  return bounded((x == x ? MATH(rint)(x / scale) : 0) + zero_point, low, low + 255);
}

// One element of a product's result, and the residual that goes with it.
typedef struct {
  GLOBAL void* result;
  const GLOBAL void *residual, *bias;  // or null
  i64 at, from;
  i32 result_type, residual_type;
  u32 channel;
} Place;

UIF_DEVICE void finish_exactly(const Finish* finish, Place place, i32 sum) {
  u32 total = sum;
  if (place.bias) total += ((const GLOBAL i32*)place.bias)[place.channel];
  if (place.residual) total += ((const GLOBAL i32*)place.residual)[place.from];
  const i32 low = finish->bounds[0], high = finish->bounds[1], value = total;
  ((GLOBAL i32*)place.result)[place.at] = value < low ? low : value > high ? high : value;
}

UIF_DEVICE void finish_real(const Finish* finish, Place place, float sum, float scale) {
  float value = sum * (finish->alpha * scale);
  if (place.bias) value += load_as_float(place.bias, finish->bias_type, place.channel);
  if (place.residual) value += finish->beta * load_as_float(place.residual, place.residual_type, place.from);
  value = activate(finish->activation, value);
  if (place.result_type >= kInt8) {
    value = quantize(value, finish->output_scale, finish->output_zero_point, place.result_type);
  }
  store_float(place.result, place.result_type, place.at, value);
}

// A row of a product, taken apart.
typedef struct {
  u32 image, at[3];
} Position;

UIF_DEVICE Position position_of(const Problem* problem, u32 row) {
  Position position;
  UIF_UNROLL
  for (int axis = 2; axis >= 0; --axis) {
    position.at[axis] = row % problem->extent[axis];
    row /= problem->extent[axis];
  }
  position.image = row;
  return position;
}

UIF_DEVICE i64 offset_of(Position position, const Strides* strides) {
  const i64* stride = strides->row_stride;
  return position.image * stride[0] + position.at[0] * stride[1] + position.at[1] * stride[2] +
         position.at[2] * stride[3];
}

// Where a position's tap lies along one axis of the input. It is padding unless `is_inside`.
UIF_DEVICE i32 tap_along(const Window* window, Position position, int axis, i32 tap) {
  return (i32)position.at[axis] * window->stride[axis] + tap * window->dilation[axis] - window->padding[axis];
}

UIF_DEVICE bool is_inside(const Window* window, int axis, i32 at) {
  return (u32)at < (u32)window->input[axis];
}

// Where an element lies in each of a walk's arrays.
typedef struct {
  i64 at[4];
} Offsets;

UIF_DEVICE Offsets locate(const Walk* walk, u32 index) {
  Offsets offsets = {{0, 0, 0, 0}};
  UIF_ROLLED
  for (u32 axis = 0; axis < walk->rank; ++axis) {
    const u32 rest = axis + 1 < walk->rank ? index / walk->sizes[axis] : 0;
    const u32 here = index - rest * walk->sizes[axis];
    UIF_UNROLL
    for (int i = 0; i < 4; ++i) offsets.at[i] += here * walk->strides[axis][i];
    index = rest;
  }
  return offsets;
}
