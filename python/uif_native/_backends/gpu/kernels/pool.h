// The maximum or the average of each window. A work-item takes one channel at one position.

typedef struct {
  i32 is_average;
  i32 counted_end[3];  // An average counts the padding before this place on each axis; with 0, no padding.
} Pooling;

UIF_KERNEL(pool, Problem problem, Window window, Pooling pooling, BUFFER(result), Strides to, BUFFER(x),
           Strides from) {
  const u32 index = group_index(problem.first_group) * kGroupSize + thread_index();
  const u32 row = index / problem.columns, channel = index % problem.columns;
  if (row >= problem.rows) return;
  const Position position = position_of(&problem, row);
  i64 origin = position.image * from.row_stride[0] + channel * from.column_stride;
  i32 taps[3];
  float counted = 1;
  UIF_UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    const i32 start = tap_along(&window, position, axis, 0), dilation = window.dilation[axis];
    const i32 ends[3] = {0, window.input[axis], pooling.counted_end[axis]};
    i32 before[3];  // the taps before each of those
    UIF_UNROLL
    for (int i = 0; i < 3; ++i) {
      const i32 count = ends[i] > start ? (u32)(ends[i] - start - 1) / (u32)dilation + 1 : 0;
      before[i] = count < window.taps[axis] ? count : window.taps[axis];
    }
    taps[axis] = before[1] - before[0];
    counted *= ends[2] ? before[2] : taps[axis];
    origin += (start + before[0] * dilation) * from.row_stride[axis + 1];
  }
  float value = pooling.is_average ? 0 : -UIF_INFINITY, parts = 0;
  u32 terms = 0;
  for (i32 d = 0; d < taps[0]; ++d) {
    for (i32 h = 0; h < taps[1]; ++h) {
      i64 at =
          origin + d * window.dilation[0] * from.row_stride[1] + h * window.dilation[1] * from.row_stride[2];
      for (i32 w = 0; w < taps[2]; ++w, at += window.dilation[2] * from.row_stride[3]) {
        const float tap = load_as_float(DATA(x), from.type, at);
        value = pooling.is_average ? value + tap : larger(value, tap);
        if (pooling.is_average && ++terms % kTermsInPart == 0) parts += value, value = 0;
      }
    }
  }
  if (pooling.is_average) value = (parts + value) / counted;
  if (to.type >= kInt8)
    value = larger(value, to.type == kInt8 ? -128 : 0);  // of a window that is all padding
  store_float(DATA(result), to.type, offset_of(position, &to) + channel * to.column_stride, value);
}
