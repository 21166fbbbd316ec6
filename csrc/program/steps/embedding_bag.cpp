// Sums, means and maxima over bags of a table's rows, which are never gathered.
#include "ops/tensor/split.h"
#include "program/arithmetic.h"
#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

enum class Mode { sum, mean, max };

struct Bags {
  Mode mode;
  int64_t skipped;  // a row that counts for nothing, or -1
  const float *table, *weights;
  const int64_t* indices;
  int64_t rows, width;

  void reduce(int64_t first, int64_t end, float* out) const {
    std::fill_n(out, width, 0.0f);
    int64_t count = 0;
    const auto take = [&](int64_t place) {
      const int64_t index = indices[place];
      if (index < 0 || index >= rows) fail({"index ", index, " is out of range for ", rows, " rows"});
      if (index == skipped) return;
      const float *row = table + index * width, weight = weights ? weights[place] : 1;
      if (mode != Mode::max) {
        for (int64_t i = 0; i < width; ++i) out[i] += weight * row[i];
      } else if (count == 0) {
        std::copy_n(row, width, out);
      } else {
        for (int64_t i = 0; i < width; ++i) out[i] = row[i] > out[i] ? row[i] : out[i];
      }
      ++count;
    };
    ops::tensor::in_turn(first, end, take, width);
    if (mode != Mode::mean || count == 0) return;
    for (int64_t i = 0; i < width; ++i) out[i] /= static_cast<float>(count);
  }
};

Tensor whole_numbers(Run& run, const Tensor& x) {
  if (!is_whole(x.type)) fail({"indices must be whole numbers, not ", x.type}, Failure::of_types);
  if (x.rank() != 1) fail({"indices and offsets must be vectors, not of shape ", x.shape});
  return contiguous(run, cast(run, Role::temporary, x, Type::i64));
}

// Inputs: the table, the indices, where each bag starts among those, and perhaps a weight for each index.
const Kind kEmbeddingBag("embedding_bag", [](const Parameter& p) -> Work {
  return [mode = p["mode"].choice<Mode>({"sum", "mean", "max"}), skipped = p["skipped"].integer(),
          has_end = p["has_end"].flag()](Run& run) {
    require_type(run.input(0), Type::f32);
    if (run.input(0).rank() != 2) fail({"the table must be a matrix, not of shape ", run.input(0).shape});
    const Tensor table = contiguous(run, run.input(0));
    const Tensor indices = whole_numbers(run, run.input(1)), offsets = whole_numbers(run, run.input(2));
    const Tensor weights = run.optional(3) ? contiguous(run, run.input(3)) : Tensor();
    if (run.optional(3) && (weights.type != Type::f32 || weights.shape != indices.shape))
      fail({"the weights must be float32, and of the indices' shape, ", indices.shape});
    const int64_t starts = offsets.size(), total = indices.size(), width = table.shape[1];
    const int64_t count = starts - has_end;
    if (count < 0) fail({"the offsets must include the end"});
    Tensor out = run.allocate(Role::dense_result, Type::f32, {count, width});
    run.launch("", [&] {
      const Bags bags{mode,           skipped, table.as<float>(), weights.as<float>(), indices.as<int64_t>(),
                      table.shape[0], width};
      const int64_t* offset = offsets.as<int64_t>();
      if (starts && (offset[0] != 0 || (has_end && offset[count] != total)))
        fail({"the offsets must span the ", total, " indices"});
      const double work = static_cast<double>(total + count) * static_cast<double>(width);
      ops::tensor::split(count, static_cast<int64_t>(std::min(work, 1e15)), [&](int64_t first, int64_t end) {
        for (int64_t bag = first; bag < end; ++bag) {
          const int64_t from = offset[bag], to = bag + 1 < starts ? offset[bag + 1] : total;
          if (from < 0 || from > to || to > total) fail({"the offsets must rise from 0 to ", total});
          bags.reduce(from, to, out.as<float>() + bag * width);
        }
      });
    });
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
