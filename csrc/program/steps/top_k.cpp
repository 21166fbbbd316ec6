// The k largest or smallest values along an axis, in order, and their indices.
#include "program/arithmetic.h"
#include "program/indices.h"
#include "program/kinds.h"
#include "program/ranking.h"

namespace uif::program {
namespace {

// Gathers whatever beats the k-th best so far, and raises that bar each time `best` is full. So the time is
// linear in any order of data, and most values cost one comparison.
template <class T>
void find_best(const std::byte* line, int64_t stride, int64_t size, int64_t k, bool largest,
               std::vector<Ranked>& best) {
  const auto at = [=](int64_t i) { return *reinterpret_cast<const T*>(line + i * stride); };
  const std::uint64_t flip = largest ? 0 : ~std::uint64_t{0};
  Ranked *const begin = best.data(), *const full = begin + best.size(), *end = begin;
  ops::tensor::in_turn(0, full - begin, [&](int64_t i) { *end++ = {rank_key(at(i)) ^ flip, i}; });
  constexpr int64_t kUnchecked = 1 << 20;
  T bar{};
  for (int64_t i = full - begin; i < size;) {
    if (end == full) {
      select_first(begin, end, k);
      end = begin + k;
      bar = at(end[-1].index);
    }
    const int64_t stop = std::min(size, (i | (kUnchecked - 1)) + 1);
    if (largest) {
      while (i < stop && at(i) <= bar) ++i;
    } else {
      while (i < stop && at(i) >= bar) ++i;
    }
    if (i < stop) *end++ = {rank_key(at(i)) ^ flip, i}, ++i;
    if (i == stop) runtime::check_interrupt();
  }
  if (end - begin > k) select_first(begin, end, k);
  sort_by_rank(begin, begin + k);
}

const Kind kTopK("top_k", [](const Parameter& p) -> Work {
  return [given = p["axis"].integer(), largest = p["largest"].flag()](Run& run) {
    const Tensor x = cast(run, Role::temporary, run.input(0), widened(run.input(0).type));
    const int axis = axis_index(given, x.rank());
    const int64_t size = x.shape[axis], k = read_integer(run.input(1), "k");
    if (k < 0 || k > size) fail({"k=", k, " must be from 0 to ", size, ", the size of axis ", axis});
    Sizes shape = x.shape;
    shape[axis] = k;
    const Tensor values = run.allocate(Role::dense_result, x.type, shape);
    Tensor indices = run.allocate(Role::temporary, Type::i64, shape);
    const auto rank_lines = [&](auto zero, int64_t first, int64_t end) {
      using T = decltype(zero);
      std::vector<Ranked> best(static_cast<size_t>(std::min(size, 2 * k + 8)));
      const int64_t stride = x.strides[axis], step = values.strides[axis] / values.item_size();
      for (int64_t line = first; line < end; ++line) {
        const std::byte* const from = x.data() + line_start(line, shape, axis, x.strides);
        const int64_t start = line / step * step * k + line % step;
        find_best<T>(from, stride, size, k, largest, best);
        ops::tensor::in_turn(0, k, [&](int64_t i) {
          const int64_t index = indices.as<int64_t>()[start + i * step] = best.data()[i].index;
          values.as<T>()[start + i * step] = *reinterpret_cast<const T*>(from + index * stride);
        });
      }
    };
    run.launch("", [&] {
      if (values.size() == 0) return;
      constexpr int64_t kCost = 32;  // of one result, in elements read
      ops::tensor::split(values.size() / k, x.size() + kCost * values.size(),
                         [&](int64_t first, int64_t end) {
                           with_wide_type(x.type, [&](auto zero) { rank_lines(zero, first, end); });
                         });
    });
    run.give(cast(run, Role::dense_result, values, run.input(0).type));
    run.give(std::move(indices), 1);
  };
});

}  // namespace
}  // namespace uif::program
