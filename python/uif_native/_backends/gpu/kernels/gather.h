// Picks elements by their indices. A work-item takes one element of the result.

// Each element has `count` indices, one for each of these axes of x.
typedef struct {
  i64 count, index_stride;
  i64 sizes[4], strides[4];
} Picks;

// An index that is out of range is left in `fault`, for the host to report. No axis is empty, so it is not 0.
UIF_KERNEL(gather_elements, Walk walk, Picks picks, BUFFER(result), BUFFER(x), BUFFER(indices),
           BUFFER(fault)) {
  const u32 index = group_index(walk.first_group) * kGroupSize + thread_index();
  if (index >= walk.count) return;
  const Offsets offsets = locate(&walk, index);
  i64 from = offsets.at[1];
  UIF_ROLLED
  for (int i = 0; i < picks.count; ++i) {
    const i64 size = picks.sizes[i];
    const i64 picked = load_whole(DATA(indices), walk.types[2], offsets.at[2] + i * picks.index_stride);
    if (picked < -size || picked >= size) {
      store_whole(DATA(fault), kInt64, 0, picked);
    } else {
      from += (picked < 0 ? picked + size : picked) * picks.strides[i];
    }
  }
  if (walk.types[1] >= kInt32) {
    store_whole(DATA(result), walk.types[0], offsets.at[0], load_whole(DATA(x), walk.types[1], from));
  } else {
    store_float(DATA(result), walk.types[0], offsets.at[0], load_as_float(DATA(x), walk.types[1], from));
  }
}
