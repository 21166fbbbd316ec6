// Reductions, softmax and normalisation. The walk is over rows, and a team of work-items takes each.
//
// A row is read in one or more passes, each of which combines its distances from a centre. The centre starts
// at 0, and moves to the largest value, or to the mean, once a pass has found that. The mean of what is then
// left is kept apart as the `rest`, since adding it to the centre would round it away.

enum { kSums, kSquares, kMagnitudes, kPowers, kPeaks, kLesserPowers, kLargest, kSmallest };
enum { kTotal, kMean, kSoftmax, kSoftmaxOfSome, kSoftmaxOfNumbers, kLogSoftmax, kNormal };

typedef struct {
  i64 strides[4];  // along a row
  u32 length, team;
  u32 is_across;  // Neighbouring work-items take neighbouring rows, because those adjoin in memory.
  u32 pass_count, passes[3];
  i32 ending;
  float epsilon, spare;
} Rows;

UIF_DEVICE float combine(u32 pass, float x, float y) {
  return pass == kLargest ? larger(x, y) : pass == kSmallest ? smaller(x, y) : x + y;
}

UIF_DEVICE float term_of(u32 pass, float gap) {
  if (pass == kSquares) return gap * gap;
  if (pass == kMagnitudes) return MATH(fabs)(gap);
  if (pass == kPeaks) return gap == 0;
  if (pass == kPowers || pass == kLesserPowers) return pass == kLesserPowers && gap == 0 ? 0 : MATH(exp)(gap);
  return gap;
}

UIF_DEVICE float softmax_term(i32 ending, float gap, float centre, float total, float peaks) {
  // The 1 of each maximum is summed apart, since it would drown the digits of a small rest.
  if (ending == kLogSoftmax) return gap - log_of_one_plus(peaks - 1 + total);
  const float weight = MATH(exp)(gap) / total;
  const bool is_zero = ending == kSoftmaxOfSome ? centre == -UIF_INFINITY : weight != weight;
  return ending != kSoftmax && is_zero ? 0 : weight;
}

UIF_KERNEL(by_rows, Walk walk, Rows rows, BUFFER(result), BUFFER(x), BUFFER(scale), BUFFER(bias)) {
  UIF_SHARED float partials[kGroupSize];
  const u32 teams = kGroupSize / rows.team, item = thread_index();
  const u32 team = rows.is_across ? item % teams : item / rows.team;
  const u32 member = rows.is_across ? item / teams : item % rows.team;
  const u32 row = group_index(walk.first_group) * teams + team;
  const u32 length = row < walk.count ? rows.length : 0;  // An idle team must still reach the barriers.
  const Offsets offsets = locate(&walk, row < walk.count ? row : 0);

  float centre = 0, rest = 0, total = 0, peaks = 0;
  for (u32 number = 0; number < rows.pass_count; ++number) {
    const u32 pass = rows.passes[number];
    const float nothing = pass == kLargest ? -UIF_INFINITY : pass == kSmallest ? UIF_INFINITY : 0;
    total = nothing;
    for (u32 i = member; i < length;) {
      float part = nothing;
      for (u32 terms = 0; terms < kTermsInPart && i < length; ++terms, i += rows.team) {
        const float value = load_as_float(DATA(x), walk.types[1], offsets.at[1] + i * rows.strides[1]);
        part = combine(pass, part, term_of(pass, value - centre - rest));
      }
      total = combine(pass, total, part);
    }
    partials[member * teams + team] = total;
    meet();
    total = partials[team];
    for (u32 i = 1; i < rows.team; ++i) total = combine(pass, total, partials[i * teams + team]);
    meet();
    if (pass == kLargest) centre = total;
    if (pass == kSums && number == 0) centre = total / rows.length;
    if (pass == kSums && number > 0) rest = total / rows.length;
    if (pass == kPeaks) peaks = total;
  }

  if (rows.ending <= kMean) {
    if (rows.ending == kMean && length) total /= length;  // An empty mean is 0, as on the CPU.
    if (row < walk.count && member == 0) store_float(DATA(result), walk.types[0], offsets.at[0], total);
    return;
  }
  const float gain = 1 / MATH(sqrt)(total / rows.length + rows.epsilon);
  for (u32 i = member; i < length; i += rows.team) {
    const float gap = load_as_float(DATA(x), walk.types[1], offsets.at[1] + i * rows.strides[1]) - centre;
    float value =
        rows.ending == kNormal ? (gap - rest) * gain : softmax_term(rows.ending, gap, centre, total, peaks);
    if (DATA(scale)) value *= load_as_float(DATA(scale), walk.types[2], offsets.at[2] + i * rows.strides[2]);
    if (DATA(bias)) value += load_as_float(DATA(bias), walk.types[3], offsets.at[3] + i * rows.strides[3]);
    store_float(DATA(result), walk.types[0], offsets.at[0] + i * rows.strides[0], value);
  }
}
