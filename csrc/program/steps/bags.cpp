// Sums or averages the rows of a table that each list of indices picks, without first copying them.
#include "kernels/common.h"
#include "program/indices.h"
#include "program/kinds.h"
#include "program/moves.h"
#include "runtime/registry.h"

namespace uif::program {
namespace {

// The indices' last axis runs through a bag. An empty bag gives zeros, even as a mean.
const Kind kBags("bags", [](const Parameter& p) -> Work {
  return [averages = p["averages"].flag(), keeps_axis = p["keeps_axis"].flag()](Run& run) {
    require_type(run.input(0), Type::f32);
    if (run.input(0).rank() != 2 || run.input(1).rank() == 0)
      fail({"expected a table, and lists of its rows"});
    const Tensor table = contiguous(run, run.input(0)),
                 indices = contiguous(run, wide_indices(run, run.input(1)));
    const int64_t rows = table.shape[0], width = table.shape[1], taps = indices.shape.back();
    const Sizes bags = indices.shape.part(0, indices.rank() - 1);
    Tensor out = run.allocate(Role::dense_result, Type::f32, bags + Sizes(keeps_axis, 1) + Sizes{width});
    const Tensor offsets = run.allocate(Role::temporary, Type::i64, indices.shape);
    run.launch("", [&] {
      if (out.size() == 0) return;
      const int64_t bytes = width * ops::tensor::kFloat;
      const auto divisor = static_cast<float>(averages ? std::max<int64_t>(taps, 1) : 1);
      const kernels::Combine sum = runtime::active_kernels().tensor.average[static_cast<int>(DType::f32)];
      // A table is far larger than the cache, so each bag's rows are fetched while the one before is summed.
      const auto prepare = [&](int64_t bag) {
        constexpr int64_t kLine = 64, kMostFetched = 1 << 17;
        const int64_t fetched = taps <= kMostFetched / bytes ? bytes : 0;
        ops::tensor::in_turn(bag * taps, (bag + 1) * taps, [&](int64_t i) {
          const int64_t offset = offsets.as<int64_t>()[i] =
              checked_index(indices.as<int64_t>()[i], 0, rows) * bytes;
          for (int64_t line = 0; line < fetched; line += kLine) UIF_PREFETCH(table.data() + offset + line);
        });
      };
      ops::tensor::split(product_of(bags), out.size() * std::min<int64_t>(taps + 1, 1 << 20),
                         [&](int64_t first, int64_t end) {
                           prepare(first);
                           for (int64_t bag = first; bag < end; ++bag) {
                             if (bag + 1 < end) prepare(bag + 1);
                             sum({table.data(), 0, offsets.as<int64_t>() + bag * taps, nullptr, 0, taps, 1,
                                  width, out.data() + bag * bytes, bytes, 0, divisor});
                           }
                         });
    });
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
