// A block is LANES * WIDTH adjacent columns: either a vector in one work-item, or one column in each lane of
// a subgroup. This file reads blocks of factors, and finishes blocks of sums.
//
// The host defines TYPE, the factors' (uint8 passes for int8); LANES, 1 or 16; WIDTH, 1 if there are lanes;
// and HALF_PRODUCTS. A block may be read past an array's last column, since every buffer has room to spare.

#define PASTE(first, second) first##second
#define JOIN(first, second) PASTE(first, second)
#if WIDTH > 1
#define WIDE(name) JOIN(name, WIDTH)
#define LOAD(pointer) WIDE(vload)(0, pointer)
#define STORE(value, pointer) WIDE(vstore)(value, 0, pointer)
#else
#define WIDE(name) name
#define LOAD(pointer) (*(pointer))
#define STORE(value, pointer) (*(pointer) = (value))
#endif
#define BLOCK (LANES * WIDTH)
#define EACH(index, count) UIF_UNROLL for (int index = 0; index < count; ++index)

#if HALF_PRODUCTS
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define FACTOR half
#elif defined(TYPE_int8)
#define FACTOR int
#else
#define FACTOR float
#endif

#ifdef TYPE_int8
#define SUM int
#define multiply_add(x, y, sum) ((x) * (y) + (sum))
#else
#define SUM float
#define multiply_add fma  // so that no tile changes a bit
#endif

#if defined(TYPE_float32)
typedef float Element;
#elif defined(TYPE_int8)
typedef uchar Element;
#else
typedef ushort Element;
#endif
typedef FACTOR Factor;
typedef SUM Sum;
typedef WIDE(FACTOR) Factors;
typedef WIDE(SUM) Sums;
typedef const __global Element* Elements;

// An 8-bit element stands for (element ^ flip) - zero, so that either sign is read as unsigned.
typedef struct {
  uchar flip;
  int zero;
} Coding;

UIF_DEVICE Coding coding_of(i32 type, i32 zero_point) {
  const Coding coding = {type == kInt8 ? 128 : 0, zero_point + (type == kInt8 ? 128 : 0)};
  return coding;
}

// The width is empty for one element. These leave the zero point in.
#if defined(TYPE_float32)
#define DECODE(width, raw, flip) (raw)
#elif defined(TYPE_int8)
#define DECODE(width, raw, flip) (JOIN(convert_int, width)(raw) ^ (int)(flip))
#elif defined(TYPE_bfloat16)
#define DECODE(width, raw, flip) JOIN(as_float, width)(JOIN(convert_uint, width)(raw) << 16)
#elif HALF_PRODUCTS
#define DECODE(width, raw, flip) JOIN(as_half, width)(raw)
#else
UIF_DEVICE float widen(ushort bits) { return vload_half(0, (const __private half*)&bits); }
#define DECODE(width, raw, flip) widen(raw)
#endif

UIF_DEVICE Factor read_one(Elements place, Coding coding) {
#ifdef TYPE_int8
  return DECODE(, *place, coding.flip) - coding.zero;
#else
  return DECODE(, *place, 0);
#endif
}

// A subgroup reads its block with one instruction, from a multiple of 4 bytes.
#if defined(TYPE_float32)
typedef uint Lane;
#define READ_LANES intel_sub_group_block_read
#define DECODE_LANE as_float
#elif !defined(TYPE_int8) && defined(cl_intel_subgroups_short)
typedef ushort Lane;
#define READ_LANES intel_sub_group_block_read_us
#define DECODE_LANE(raw) DECODE(, raw, 0)
#endif

UIF_DEVICE Factors read_block(Elements first, uchar flip) {
#if LANES > 1 && defined(READ_LANES)
  return DECODE_LANE(READ_LANES((const __global Lane*)first));
#elif LANES > 1
  return DECODE(, first[get_sub_group_local_id()], flip);
#elif defined(TYPE_float16) && !HALF_PRODUCTS
  return WIDE(vload_half)(0, (const __global half*)first);
#else
  return DECODE(WIDTH, LOAD(first), flip);
#endif
}

#define OPERANDS                                                                                          \
  Problem problem, BUFFER(x), Strides x_strides, BUFFER(weights), Strides weight_strides, BUFFER(result), \
      Strides result_strides, BUFFER(residual), Strides residual_strides, BUFFER(bias), BUFFER(scale),    \
      BUFFER(zero_points), Finish finish, Window window

// What a work-item needs of those once its sums are whole.
typedef struct {
  Place place;  // of the batch's first row and column
  const __global float* scale;
  const __global i32* zero_points;
} Target;

UIF_DEVICE i64 batch_offset(const Problem* problem, u32 batch, const Strides* strides) {
  const u32 outer = batch / problem->inner_batch, inner = batch % problem->inner_batch;
  return outer * strides->batch_stride[0] + inner * strides->batch_stride[1];
}

#define TARGET(batch)                                                                             \
  {{DATA(result), DATA(residual), DATA(bias), batch_offset(&problem, batch, &result_strides),     \
    batch_offset(&problem, batch, &residual_strides), result_strides.type, residual_strides.type, \
    batch % problem.inner_batch * finish.batch_step},                                             \
   (const __global float*)DATA(scale),                                                            \
   (const __global i32*)DATA(zero_points)}

// Those of the weights, for this work-item's share of a block.
UIF_DEVICE Factors zeros_from(const Problem* problem, const Finish* finish, const Target* target, i32 type,
                              u32 column) {
#ifdef TYPE_int8
  int zeros[WIDTH];
  for (int i = 0; i < WIDTH; ++i) {
    const u32 channel = target->place.channel + min(column + i, problem->columns - 1) * finish->column_step;
    zeros[i] =
        coding_of(type, target->zero_points ? target->zero_points[channel] : finish->weight_zero_point).zero;
  }
  return LOAD(zeros);
#else
  return 0;
#endif
}

UIF_DEVICE Position next_position(const Problem* problem, Position position) {
  if (++position.at[2] < problem->extent[2]) return position;
  position.at[2] = 0;
  if (++position.at[1] < problem->extent[1]) return position;
  position.at[1] = 0;
  if (++position.at[0] < problem->extent[0]) return position;
  position.at[0] = 0;
  ++position.image;
  return position;
}

// Whether a tap lies within the image, and where. A tap in the padding is given the image's first pixel.
UIF_DEVICE bool find_tap(const Window* window, const Strides* strides, Position position, const i32 tap[3],
                         i64* offset) {
  bool is_present = true;
  UIF_UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    position.at[axis] = tap_along(window, position, axis, tap[axis]);
    is_present &= is_inside(window, axis, position.at[axis]);
  }
  *offset = is_present ? offset_of(position, strides) : 0;
  return is_present;
}

UIF_DEVICE void next_tap(const Window* window, i32 tap[3]) {
  if (++tap[2] < window->taps[2]) return;
  tap[2] = 0;
  if (++tap[1] < window->taps[1]) return;
  tap[1] = 0;
  ++tap[0];
}

#if WIDTH > 1 && !defined(TYPE_int8)
typedef WIDE(float) Reals;

UIF_DEVICE Reals load_reals(const __global void* data, i32 type, i64 index) {
  return type == kFloat32 ? LOAD((const __global float*)data + index)
                          : WIDE(vload_half)(0, (const __global half*)data + index);
}

// The commonest endings, on a whole vector. They round as `finish_real` does.
UIF_DEVICE bool finish_vector(const Finish* finish, Place place, Reals sums) {
  const Activation activation = finish->activation;
  if (activation.kind > kClamp || place.result_type > kFloat16 || place.residual_type > kFloat16 ||
      finish->bias_type > kFloat16) {
    return false;
  }
  Reals value = sums * finish->alpha;
  if (place.bias) value += load_reals(place.bias, finish->bias_type, place.channel);
  if (place.residual) value += finish->beta * load_reals(place.residual, place.residual_type, place.from);
  if (activation.kind == kClamp) {
    const Reals low = activation.first, high = activation.second;
    value = select(select(value, high, value > high), low, value < low);
  }
  if (place.result_type == kFloat32) {
    STORE(value, (__global float*)place.result + place.at);
  } else {
    WIDE(vstore_half)(value, 0, (__global half*)place.result + place.at);
  }
  return true;
}
#endif

UIF_DEVICE Place place_of(const Finish* finish, const Target* target, const Strides* to, const Strides* from,
                          Position position, u32 column) {
  Place place = target->place;
  place.at += offset_of(position, to) + column * to->column_stride;
  place.from += offset_of(position, from) + column * from->column_stride;
  place.channel += column * finish->column_step;
  return place;
}

// Finishes this work-item's share of a block, which begins at `column`.
UIF_DEVICE void finish_block(const Problem* problem, const Finish* finish, const Target* target,
                             const Strides* to, const Strides* from, Position position, u32 column,
                             Sums sums) {
  if (column >= problem->columns) return;
  Place place = place_of(finish, target, to, from, position, column);
  const int count = min((u32)WIDTH, problem->columns - column);
#if WIDTH > 1 && !defined(TYPE_int8)
  const bool adjoins = to->column_stride == 1 && from->column_stride == 1 && finish->column_step == 1;
  if (count == WIDTH && adjoins && finish_vector(finish, place, sums)) return;
#endif
  Sum each[WIDTH];
  STORE(sums, each);
  UIF_ROLLED
  for (int i = 0; i < count; ++i) {
#ifdef TYPE_int8
    if (place.result_type == kInt32) {
      finish_exactly(finish, place, each[i]);
    } else {
      finish_real(finish, place, each[i], target->scale ? target->scale[place.channel] : 1);
    }
#else
    finish_real(finish, place, each[i], 1);
#endif
    place.at += to->column_stride;
    place.from += from->column_stride;
    place.channel += finish->column_step;
  }
}
