// result = activation(function(x, y, z)), between any layouts and types. A work-item takes one element.

// ../elementwise.py lists these in the same order.
enum {
  kCopy,
  kNeg,
  kNot,
  kAdd,
  kSub,
  kMul,
  kMax,
  kMin,
  kEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kAnd,
  kOr,
  kXor,
  kWhere,  // z chooses between x and y. The functions from here on are for floats alone.
  kAbs,
  kDiv,
  kPrelu,
  kAffine,
  kReciprocal,
  kSqrt,
  kExp,
  kLog,
  kFloor,
  kCeil,
  kRound,
  kErf,
  kElu,
  kSoftplus,
  kMish,
  kIsNan,
};

// Unless `is_whole`, x and y stand for (value - zero_point) * scale, and an 8-bit result is quantized.
typedef struct {
  i32 function, operands, is_whole;
  Activation activation;
  float scale[3], zero_point[3];  // of the result, x and y
} Formula;

#define UIF_COMPARE(function, x, y)            \
  if (function == kEqual) return x == y;       \
  if (function == kLess) return x < y;         \
  if (function == kLessOrEqual) return x <= y; \
  if (function == kGreater) return x > y;      \
  if (function == kGreaterOrEqual) return x >= y

UIF_DEVICE i64 compute_whole(i32 function, i64 x, i64 y, i64 z) {
  if (function == kCopy) return x;
  if (function == kNeg) return 0 - (u64)x;
  if (function == kNot) return !x;
  if (function == kAdd) return (u64)x + (u64)y;
  if (function == kSub) return (u64)x - (u64)y;
  if (function == kMul) return (u64)x * (u64)y;
  if (function == kMax) return x > y ? x : y;
  if (function == kMin) return x < y ? x : y;
  UIF_COMPARE(function, x, y);
  if (function == kAnd) return x && y;
  if (function == kOr) return x || y;
  if (function == kXor) return !x != !y;
  return z ? x : y;
}

// Near zero each of these formulas cancels, and its series does not.

UIF_DEVICE float error_function(float x) {
  const float s = x * x, series = 1 + s * (-1.0f / 3 + s * (1.0f / 10 + s * (-1.0f / 42 + s * (1.0f / 216))));
  return s < 0.1f ? 1.12837917f * x * series : 2 * normal_cdf(1.41421356f * x) - 1;
}

UIF_DEVICE float exp_minus_one(float x) {
  const float series = 1 + x * (1.0f / 2 + x * (1.0f / 6 + x * (1.0f / 24 + x * (1.0f / 120))));
  return x * x < 0.01f ? x * series : MATH(exp)(x) - 1;
}

UIF_DEVICE float softplus(float x) { return larger(x, 0) + log_of_one_plus(MATH(exp)(-MATH(fabs)(x))); }

UIF_DEVICE float compute_real(i32 function, float x, float y, float z) {
  if (function == kCopy) return x;
  if (function == kAdd) return x + y;
  if (function == kSub) return x - y;
  if (function == kMul) return x * y;
  if (function == kDiv) return x / y;
  if (function == kAffine) return x * y + z;
  if (function == kWhere) return z != 0 ? x : y;
  if (function == kMax) return larger(x, y);
  if (function == kMin) return smaller(x, y);
  if (function == kPrelu) return x < 0 ? x * y : x;
  UIF_COMPARE(function, x, y);
  if (function == kAbs) return MATH(fabs)(x);
  if (function == kNeg) return -x;
  if (function == kReciprocal) return 1 / x;
  if (function == kSqrt) return MATH(sqrt)(x);
  if (function == kExp) return MATH(exp)(x);
  if (function == kLog) return MATH(log)(x);
  if (function == kFloor) return MATH(floor)(x);
  if (function == kCeil) return MATH(ceil)(x);
  if (function == kRound) return MATH(rint)(x);
  if (function == kErf) return error_function(x);
  if (function == kElu) return x < 0 ? y * exp_minus_one(x) : x;
  if (function == kIsNan) return x != x;
  const Activation squash = {kTanh, 0, 0};
  return function == kSoftplus ? softplus(x) : x * activate(squash, softplus(x));
}

UIF_KERNEL(elementwise, Walk walk, Formula formula, BUFFER(result), BUFFER(x), BUFFER(y), BUFFER(z)) {
  const u32 index = group_index(walk.first_group) * kGroupSize + thread_index();
  if (index >= walk.count) return;
  const Offsets offsets = locate(&walk, index);
  const i32 type = walk.types[0];
  if (formula.is_whole) {
    const i64 first = load_whole(DATA(x), walk.types[1], offsets.at[1]);
    const i64 second = formula.operands > 1 ? load_whole(DATA(y), walk.types[2], offsets.at[2]) : 0;
    const i64 third = formula.operands > 2 ? load_whole(DATA(z), walk.types[3], offsets.at[3]) : 0;
    store_whole(DATA(result), type, offsets.at[0], compute_whole(formula.function, first, second, third));
    return;
  }
  const float first = load_as_float(DATA(x), walk.types[1], offsets.at[1]);
  const float second = formula.operands > 1 ? load_as_float(DATA(y), walk.types[2], offsets.at[2]) : 0;
  const float third = formula.operands > 2 ? load_as_float(DATA(z), walk.types[3], offsets.at[3]) : 0;
  float value = compute_real(formula.function, (first - formula.zero_point[1]) * formula.scale[1],
                             (second - formula.zero_point[2]) * formula.scale[2], third);
  value = activate(formula.activation, value);
  if (type == kInt8 || type == kUint8) value = quantize(value, formula.scale[0], formula.zero_point[0], type);
  store_float(DATA(result), type, offsets.at[0], type == kBool ? (float)(value != 0) : value);
}
