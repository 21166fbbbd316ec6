// Matrix products and convolutions. A team, which is a subgroup or one work-item, keeps the sums of ROWS rows
// by BLOCKS blocks in registers. The teams of a work-group take consecutive rows, and so read the same
// weights.
//
// Every sum takes its terms in order, so the tile changes no bit.

// So many terms are read at once by a subgroup, and with HALF_PRODUCTS are summed in float16.
#define CHUNK 16

#if LANES > 1
#define LANE get_sub_group_local_id()
#define TEAM get_sub_group_id()
#define ATTRIBUTES __attribute__((intel_reqd_sub_group_size(LANES)))
#else
#define LANE 0
#define TEAM thread_index()
// The hint tells a CPU's compiler that the code is vectorised already.
#define ATTRIBUTES __attribute__((vec_type_hint(WIDE(float))))
#endif

#if HALF_PRODUCTS
#define PARTIALS partials
#else
#define PARTIALS sums
#endif

// On a GPU, an address costs as much as several multiplications, so one instruction reads all of the blocks.
UIF_DEVICE void read_blocks(Elements first, uchar flip, const Factors zeros[BLOCKS], Factors blocks[BLOCKS]) {
#if LANES > 1 && BLOCKS > 1 && defined(READ_LANES)
  Lane raw[BLOCKS];
  JOIN(vstore, BLOCKS)(JOIN(READ_LANES, BLOCKS)((const __global Lane*)first), 0, raw);
  EACH(j, BLOCKS) blocks[j] = DECODE_LANE(raw[j]);
#else
  EACH(j, BLOCKS) blocks[j] = read_block(first + j * BLOCK, flip) - zeros[j];
#endif
}

// Adds the k-th term of a chunk to every sum.
#define ADD_TERM(factor_of_row)                                                          \
  {                                                                                      \
    Factors filters[BLOCKS];                                                             \
    read_blocks(next, weight_flip, zeros, filters);                                      \
    next += weight_strides.column_stride;                                                \
    EACH(r, ROWS) {                                                                      \
      const Factors factor = factor_of_row;                                              \
      EACH(j, BLOCKS) PARTIALS[r][j] = multiply_add(factor, filters[j], PARTIALS[r][j]); \
    }                                                                                    \
  }

// Intel's compiler will not unroll these itself, and only a constant lane costs nothing to read.
#define ADD_LANE(k) ADD_TERM(intel_sub_group_shuffle(terms[r], k))
#define ADD_FOUR(k) ADD_LANE(k) ADD_LANE(k + 1) ADD_LANE(k + 2) ADD_LANE(k + 3)

#if HALF_PRODUCTS
// float16 overflows where the whole sum need not, so a sum that is not finite is done again in float32.
UIF_DEVICE Sums repaired(const Problem* problem, const Window* window, Elements x, const Strides* strides,
                         Elements weights, i64 pitch, Position position, u32 column, Sums sums) {
  float each[WIDTH];
  STORE(sums, each);
  UIF_ROLLED
  for (int i = 0; i < WIDTH && column + i < problem->columns; ++i) {
    if (isfinite(each[i])) continue;
    each[i] = 0;
    i32 tap[3] = {0, 0, 0};
    for (u32 k = 0; k < problem->depth; next_tap(window, tap)) {
      i64 offset;
      const bool is_present = find_tap(window, strides, position, tap, &offset);
      for (u32 channel = 0; channel < window->channels; ++channel, ++k) {
        const float factor = is_present ? load_float16(x, offset + channel * strides->column_stride) : 0;
        each[i] = fma(factor, load_float16(weights, k * pitch + column + i), each[i]);
      }
    }
  }
  return LOAD(each);
}
#endif

__kernel ATTRIBUTES void product(OPERANDS) {
  const u32 teams = get_local_size(0) / LANES, group = group_index(0);
  const u32 across = (problem.columns - 1) / (BLOCKS * BLOCK) + 1,
            down = (problem.rows - 1) / (teams * ROWS) + 1;
  const u32 batch = group / across / down, first_column = group % across * (BLOCKS * BLOCK);
  // A team past the end does the last row again, and stores nothing. Some runtimes need all to take part.
  const u32 own_row = (group / across % down * teams + TEAM) * ROWS,
            first_row = min(own_row, problem.rows - 1);
  const u32 rows = own_row < problem.rows ? min((u32)ROWS, problem.rows - own_row) : 0;
#if LANES == 1
  if (rows == 0) return;
#endif

  const Position first = position_of(&problem, first_row);
  const Target target = TARGET(batch);
  const Elements x = (Elements)DATA(x) + batch_offset(&problem, batch, &x_strides);
  const Elements weights = (Elements)DATA(weights) + batch_offset(&problem, batch, &weight_strides);
  const Coding coding = coding_of(x_strides.type, finish.input_zero_point);
  const uchar weight_flip = coding_of(weight_strides.type, 0).flip;
  const i64 stride = x_strides.column_stride;
  Factors zeros[BLOCKS];
  EACH(j, BLOCKS) {
    zeros[j] = zeros_from(&problem, &finish, &target, weight_strides.type, first_column + j * BLOCK + LANE);
  }
  Sums sums[ROWS][BLOCKS];
  EACH(r, ROWS) EACH(j, BLOCKS) sums[r][j] = 0;

  Elements next = weights + first_column;
  i32 tap[3] = {0, 0, 0};
  for (u32 done = 0; done < problem.depth; done += window.channels, next_tap(&window, tap)) {
#if LANES > 1
    // Each lane finds one row's tap.
    i64 own_offset;
    const Position own = position_of(&problem, min(first_row + LANE, problem.rows - 1));
    const int is_own_present = find_tap(&window, &x_strides, own, tap, &own_offset);
    const bool reads_blocks =
        sizeof(Element) > 1 && stride == 1 && sub_group_all(((size_t)(x + own_offset) & 3) == 0);
#else
    Elements pixels[ROWS];
    bool is_present[ROWS], are_all_present = true;
    Position position = first;
    EACH(r, ROWS) {
      i64 offset;
      are_all_present &= is_present[r] = find_tap(&window, &x_strides, position, tap, &offset);
      pixels[r] = x + offset;
      if (r + 1 < rows) position = next_position(&problem, position);
    }
#endif
    for (u32 channel = 0; channel < window.channels;) {
      const int count =
          LANES > 1 || HALF_PRODUCTS ? min((u32)CHUNK, window.channels - channel) : window.channels;
#if HALF_PRODUCTS
      Factors partials[ROWS][BLOCKS];
      EACH(r, ROWS) EACH(j, BLOCKS) partials[r][j] = 0;
#endif
#if LANES > 1
      Factor terms[ROWS];
      EACH(r, ROWS) {
        const Elements pixel = x + as_long(intel_sub_group_shuffle(as_int2(own_offset), r));
        const Factor term = reads_blocks
                                ? read_block(pixel + channel, 0)
                                : read_one(pixel + min(channel + LANE, window.channels - 1) * stride, coding);
        terms[r] = intel_sub_group_shuffle(is_own_present, r) ? term : 0;
      }
      if (count == CHUNK) {
        ADD_FOUR(0) ADD_FOUR(4) ADD_FOUR(8) ADD_FOUR(12)
      } else {
        for (int k = 0; k < count; ++k) ADD_LANE(k)
      }
#else
      i64 at = channel * stride;
      if (are_all_present) {
        for (int k = 0; k < count; ++k, at += stride) ADD_TERM(read_one(pixels[r] + at, coding));
      } else {
        for (int k = 0; k < count; ++k, at += stride)
          ADD_TERM(is_present[r] ? read_one(pixels[r] + at, coding) : 0);
      }
#endif
#if HALF_PRODUCTS
      EACH(r, ROWS) EACH(j, BLOCKS) sums[r][j] += WIDE(convert_float)(partials[r][j]);
#endif
      channel += count;
    }
  }

  // Registers cannot be indexed in a run, and an ending for each of them would be far too much code.
  Sums finished[ROWS * BLOCKS];
  EACH(r, ROWS) EACH(j, BLOCKS) finished[r * BLOCKS + j] = sums[r][j];
  Position position = first;
  UIF_ROLLED
  for (u32 r = 0; r < rows; ++r, position = next_position(&problem, position)) {
    UIF_ROLLED
    for (int j = 0; j < BLOCKS; ++j) {
      const u32 column = first_column + j * BLOCK + LANE;
      Sums block = finished[r * BLOCKS + j];
#if HALF_PRODUCTS
      block = repaired(&problem, &window, x, &x_strides, weights, weight_strides.column_stride, position,
                       column, block);
#endif
      finish_block(&problem, &finish, &target, &result_strides, &residual_strides, position, column, block);
    }
  }
}
