// A product of a few rows whose right-hand factor is contiguous along the depth, so that laying it out in
// blocks would cost more than multiplying. A work-item takes ROWS rows by BLOCKS columns, with vectors along
// the depth.

__kernel __attribute__((vec_type_hint(WIDE(float)))) void dot_products(OPERANDS) {
  const u32 items = get_local_size(0), group = group_index(0);
  const u32 across = (problem.columns - 1) / (items * BLOCKS) + 1, down = (problem.rows - 1) / ROWS + 1;
  const u32 batch = group / down / across, first_row = group % down * ROWS;
  const u32 first_column = (group / down % across * items + thread_index()) * BLOCKS;
  if (first_column >= problem.columns) return;

  const Elements x = (Elements)DATA(x) + batch_offset(&problem, batch, &x_strides);
  const Elements weights = (Elements)DATA(weights) + batch_offset(&problem, batch, &weight_strides);
  Elements rows[ROWS], columns[BLOCKS];
  EACH(r, ROWS) rows[r] = x + min(first_row + r, problem.rows - 1) * x_strides.row_stride[3];
  EACH(j, BLOCKS)
  columns[j] = weights + min(first_column + j, problem.columns - 1) * weight_strides.row_stride[3];

  Sums sums[ROWS * BLOCKS];
  EACH(i, ROWS * BLOCKS) sums[i] = 0;
  const u32 whole = problem.depth - problem.depth % WIDTH;
  for (u32 k = 0; k < whole; k += WIDTH) {
    EACH(r, ROWS) EACH(j, BLOCKS) {
      sums[r * BLOCKS + j] =
          fma(read_block(rows[r] + k, 0), read_block(columns[j] + k, 0), sums[r * BLOCKS + j]);
    }
  }

  float lanes[ROWS * BLOCKS][WIDTH];
  EACH(i, ROWS * BLOCKS) STORE(sums[i], lanes[i]);
  const Target target = TARGET(batch);
  const Coding plain = {0, 0};
  UIF_ROLLED
  for (int i = 0; i < ROWS * BLOCKS; ++i) {
    const u32 row = first_row + i / BLOCKS, column = first_column + i % BLOCKS;
    if (row >= problem.rows || column >= problem.columns) continue;
    float sum = 0;
    EACH(lane, WIDTH) sum += lanes[i][lane];
    for (u32 k = whole; k < problem.depth; ++k) {
      const float factor = read_one(x + row * x_strides.row_stride[3] + k, plain);
      sum = fma(factor, read_one(weights + column * weight_strides.row_stride[3] + k, plain), sum);
    }
    const Position position = {0, {0, 0, row}};
    finish_real(&finish, place_of(&finish, &target, &result_strides, &residual_strides, position, column),
                sum, 1);
  }
}
