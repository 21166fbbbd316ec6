// Running sums and products along one axis, taken in order and in the data's own precision.
#include "program/arithmetic.h"
#include "program/indices.h"
#include "program/kinds.h"
#include "program/reduction.h"

namespace uif::program {
namespace {

struct Accumulation {
  bool multiplies, exclusive, reverse;

  template <class T>
  void operator()(const ops::tensor::Stack& stack, const T* x, T* out) const {
    constexpr int64_t kColumns = 256;
    const int64_t across = ops::tensor::pieces(stack.inner, kColumns);
    const int64_t n = stack.n, step = reverse ? -stack.inner : stack.inner;
    ops::tensor::split(stack.outer * across, stack.outer * n * stack.inner, [&](int64_t first, int64_t end) {
      const auto take = [=, how = *this](T& total, int64_t place) {
        const T before = total;
        total = how.multiplies ? total * x[place] : total + x[place];
        out[place] = how.exclusive ? before : total;
      };
      for (int64_t task = first; task < end; ++task) {
        const int64_t column = task % across * kColumns, columns = std::min(kColumns, stack.inner - column);
        const int64_t start = (task / across * n + (reverse ? n - 1 : 0)) * stack.inner + column;
        if (columns == 1) {
          T total = multiplies;
          ops::tensor::in_turn(0, n, [&](int64_t i) { take(total, start + i * step); });
          continue;
        }
        T totals[kColumns];
        std::fill_n(totals, columns, T(multiplies));
        const auto take_row = [&](int64_t i) {
          for (int64_t j = 0; j < columns; ++j) take(totals[j], start + i * step + j);
        };
        ops::tensor::in_turn(0, n, take_row, columns);
      }
    });
  }
};

const Kind kAccumulate("accumulate", [](const Parameter& p) -> Work {
  const Accumulation accumulate{p["multiplies"].flag(), p["exclusive"].flag(), p["reverse"].flag()};
  return [accumulate](Run& run) {
    const Type type = run.input(0).type;
    if (type == Type::boolean) fail({"this operator needs numbers, not ", type}, Failure::of_types);
    const Tensor x = cast(run, Role::temporary, run.input(0), widened(type));
    const Stacked source = stack_up(run, x, {axis_index(read_integer(run.input(1), "axis"), x.rank())});
    const Tensor out = run.allocate(Role::dense_result, x.type, x.shape, source.order);
    run.launch("", [&] {
      const Tensor& from = source.tensor;
      if (x.size() == 0) return;
      if (x.type == Type::f32) return accumulate(source.stack, from.as<float>(), out.as<float>());
      if (x.type == Type::f64) return accumulate(source.stack, from.as<double>(), out.as<double>());
      accumulate(source.stack, from.as<std::uint64_t>(), out.as<std::uint64_t>());  // Integers wrap around.
    });
    run.give(cast(run, Role::dense_result, out, type));
  };
});

}  // namespace
}  // namespace uif::program
