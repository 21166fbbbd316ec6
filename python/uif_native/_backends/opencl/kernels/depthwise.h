// A convolution whose every filter reads one channel. A work-item takes one vector of channels at one
// position, and a work-group BLOCKS such vectors at each of several.

__kernel __attribute__((vec_type_hint(WIDE(float)))) void depthwise(OPERANDS) {
  const u32 positions = get_local_size(0) / BLOCKS, group = group_index(0);
  const u32 across = (problem.columns - 1) / (BLOCKS * WIDTH) + 1, down = (problem.rows - 1) / positions + 1;
  const u32 batch = group / across / down, row = group / across % down * positions + thread_index() / BLOCKS;
  const u32 column = (group % across * BLOCKS + thread_index() % BLOCKS) * WIDTH;
  if (row >= problem.rows || column >= problem.columns) return;

  const Position position = position_of(&problem, row);
  const Target target = TARGET(batch);
  const i64 stride = x_strides.column_stride;
  const Elements x = (Elements)DATA(x) + batch_offset(&problem, batch, &x_strides) + column * stride;
  Elements next = (Elements)DATA(weights) + batch_offset(&problem, batch, &weight_strides) + column;
  const Coding coding = coding_of(x_strides.type, finish.input_zero_point);
  const Factors zeros = zeros_from(&problem, &finish, &target, weight_strides.type, column);

  Sums sums = 0;
  i32 tap[3] = {0, 0, 0};
  for (u32 k = 0; k < problem.depth; ++k, next_tap(&window, tap), next += weight_strides.column_stride) {
    i64 offset;
    const bool is_present = find_tap(&window, &x_strides, position, tap, &offset);
    Factors pixel = 0;
    if (is_present && stride == 1) {
      pixel = read_block(x + offset, coding.flip) - (Factor)coding.zero;
    } else if (is_present) {
      Factor each[WIDTH];
      for (int i = 0; i < WIDTH; ++i)
        each[i] = column + i < problem.columns ? read_one(x + offset + i * stride, coding) : 0;
      pixel = LOAD(each);
    }
    sums = multiply_add(pixel, read_block(next, coding_of(weight_strides.type, 0).flip) - zeros, sums);
  }
  finish_block(&problem, &finish, &target, &result_strides, &residual_strides, position, column, sums);
}
