// Sums, means and maxima over bags of a table's rows, which are never gathered. An empty bag gives zeros.
#include "kernels/common.h"
#include "program/indices.h"
#include "program/kinds.h"
#include "program/moves.h"
#include "runtime/registry.h"

namespace uif::program {
namespace {

enum class Mode { sum, mean, max };

struct Bags {
  Mode mode;
  Tensor table, indices;
  std::optional<Tensor> weights;   // one for each index
  std::optional<int64_t> skipped;  // As in PyTorch: a row that counts for nothing, and no negative index.
};

Bags read_bags(Run& run, Mode mode) {
  require_type(run.input(0), Type::f32);
  if (run.input(0).rank() != 2 || run.input(1).rank() == 0) fail({"expected a table, and lists of its rows"});
  return {mode, contiguous(run, run.input(0)), contiguous(run, wide_indices(run, run.input(1))), {}, {}};
}

// A bag may repeat rows without limit, so a long one takes a few columns between checks for an interrupt.
void combine_in_pieces(kernels::Combine combine, kernels::Windows bag) {
  constexpr int64_t kFewTaps = 256, kUncheckedTaps = 1 << 18, kColumns = 64;
  if (bag.taps <= kFewTaps) return combine(bag);
  const int64_t piece = std::max<int64_t>(kUncheckedTaps / bag.taps, 1) * kColumns;
  for (int64_t left = bag.channels; left > 0; left -= bag.channels) {
    runtime::check_interrupt();
    bag.channels = std::min(left, piece);
    combine(bag);
    bag.x += bag.channels * ops::tensor::kFloat, bag.out += bag.channels * ops::tensor::kFloat;
  }
}

// Bag b has the indices from start(b) to start(b + 1), which must not fall.
template <class Start>
void reduce_bags(Run& run, const Bags& bags, const Sizes& shape, const Start& start) {
  const int64_t rows = bags.table.shape[0], width = bags.table.shape[1], bytes = width * ops::tensor::kFloat;
  Tensor out = run.allocate(Role::dense_result, Type::f32, shape + Sizes{width});
  const Tensor offsets = run.allocate(Role::temporary, Type::i64, bags.indices.shape);
  const Tensor weights = run.allocate(Role::temporary, Type::f32, {bags.weights ? offsets.size() : 0});
  // A table is far larger than the cache, so each bag's rows are fetched while the one before is summed.
  const auto prepare = [&](int64_t bag) {
    constexpr int64_t kLine = 64, kMostFetched = 1 << 17;
    const int64_t first = start(bag), end = start(bag + 1);
    const int64_t fetched = end - first <= kMostFetched / bytes ? bytes : 0;
    int64_t kept = first;
    ops::tensor::in_turn(first, end, [&](int64_t i) {
      const int64_t index = bags.indices.as<int64_t>()[i];
      if (bags.skipped && index < 0) fail_index(index, 0, rows);
      const int64_t offset = checked_index(index, 0, rows) * bytes;
      if (index == bags.skipped) return;
      if (bags.weights) weights.as<float>()[kept] = bags.weights->as<float>()[i];
      offsets.as<int64_t>()[kept++] = offset;
      for (int64_t line = 0; line < fetched; line += kLine) UIF_PREFETCH(bags.table.data() + offset + line);
    });
    return kept - first;
  };
  run.launch("", [&] {
    if (out.size() == 0) return;
    const kernels::TensorKernels& table = runtime::active_kernels().tensor;
    constexpr int kFloats = static_cast<int>(DType::f32);
    const double work =
        static_cast<double>(out.size()) + static_cast<double>(offsets.size()) * static_cast<double>(width);
    ops::tensor::split(
        product_of(shape), static_cast<int64_t>(std::min(work, 1e15)), [&](int64_t bag, int64_t end) {
          for (int64_t next = prepare(bag); bag < end; ++bag) {
            const int64_t taps = std::exchange(next, bag + 1 < end ? prepare(bag + 1) : 0),
                          first = start(bag);
            const kernels::Combine combine = bags.mode == Mode::max && taps ? table.maximum[kFloats]
                                             : bags.weights                 ? table.weighted_sum
                                                                            : table.average[kFloats];
            const auto divisor = static_cast<float>(bags.mode == Mode::mean ? std::max<int64_t>(taps, 1) : 1);
            combine_in_pieces(combine, {bags.table.data(), 0, offsets.as<int64_t>() + first,
                                        bags.weights ? weights.as<float>() + first : nullptr, 0, taps, 1,
                                        width, out.data() + bag * bytes, bytes, 0, divisor});
          }
        });
  });
  run.give(std::move(out));
}

// The indices' last axis runs through a bag.
const Kind kBags("bags", [](const Parameter& p) -> Work {
  return [averages = p["averages"].flag(), keeps_axis = p["keeps_axis"].flag()](Run& run) {
    const Bags bags = read_bags(run, averages ? Mode::mean : Mode::sum);
    const Sizes& shape = bags.indices.shape;
    reduce_bags(run, bags, shape.part(0, shape.size() - 1) + Sizes(keeps_axis, 1),
                [taps = shape.back()](int64_t bag) { return bag * taps; });
  };
});

// Inputs: the table, the indices, where each bag starts among those, and for a sum perhaps their weights.
const Kind kEmbeddingBag("embedding_bag", [](const Parameter& p) -> Work {
  return [mode = p["mode"].choice<Mode>({"sum", "mean", "max"}), skipped = p["skipped"].integer(),
          has_end = p["has_end"].flag()](Run& run) {
    Bags bags = read_bags(run, mode);
    bags.skipped = skipped;
    if (bags.indices.rank() != 1 || run.input(2).rank() != 1) fail({"indices and offsets must be vectors"});
    const Tensor offsets = contiguous(run, wide_indices(run, run.input(2)));
    if (const Tensor* weights = run.optional(3)) {
      if (mode != Mode::sum || weights->type != Type::f32 || weights->shape != bags.indices.shape)
        fail({"only a sum takes weights, in float32 and of the indices' shape, ", bags.indices.shape});
      bags.weights = contiguous(run, *weights);
    }
    const int64_t given = offsets.size(), total = bags.indices.size(), count = given - has_end;
    if (count < 0) fail({"the offsets must include the end"});
    run.launch("", [&] {
      const int64_t* offset = offsets.as<int64_t>();
      if (given && (offset[0] != 0 || !std::is_sorted(offset, offset + given) || offset[given - 1] > total ||
                    (has_end && offset[count] != total)))
        fail({"the offsets must rise from 0 to ", total});
    });
    reduce_bags(run, bags, {count},
                [&](int64_t bag) { return bag < given ? offsets.as<int64_t>()[bag] : total; });
  };
});

}  // namespace
}  // namespace uif::program
