#include "ops/tensor/accumulate.h"

#include "ops/tensor/plain.h"
#include "ops/tensor/split.h"

namespace uif::ops::tensor {
namespace {

// `x` and `out` are at the first of `n` rows, which are `step` elements apart.
template <class T, class Combine>
void accumulate_columns(const T* x, T* out, int64_t n, int64_t step, int64_t columns, Accumulation how,
                        Combine combine) {
  for (int64_t j = 0; j < columns; ++j) out[j] = how.exclusive ? T(how.multiplies) : x[j];
  const int64_t lag = how.exclusive ? step : 0;
  if (columns == 1) {
    T total = *out;
    return in_turn(1, n, [&](int64_t i) { out[i * step] = total = combine(total, x[i * step - lag]); });
  }
  const auto take_row = [=](int64_t i) {
    for (int64_t j = i * step; j < i * step + columns; ++j) out[j] = combine(out[j - step], x[j - lag]);
  };
  in_turn(1, n, take_row, columns);
}

template <class T>
void accumulate_as(Accumulation how, const Stack& x, byte* out) {
  constexpr int64_t kColumns = 1024;
  const int64_t across = pieces(x.inner, kColumns), step = how.reverse ? -x.inner : x.inner;
  split(x.outer * across, x.outer * x.n * x.inner, [&](int64_t first, int64_t end) {
    for (int64_t task = first; task < end; ++task) {
      const int64_t column = task % across * kColumns, columns = std::min(kColumns, x.inner - column);
      const int64_t start = (task / across * x.n + (how.reverse ? x.n - 1 : 0)) * x.inner + column;
      const auto with = [&](auto combine) {
        accumulate_columns(reinterpret_cast<const T*>(x.data) + start, reinterpret_cast<T*>(out) + start, x.n,
                           step, columns, how, combine);
      };
      how.multiplies ? with(std::multiplies<T>()) : with(std::plus<T>());
    }
  });
}

}  // namespace

void accumulate(Accumulation how, Type type, const Stack& x, byte* out) {
  if (x.n == 0) return;
  if (type == Type::f32) return accumulate_as<float>(how, x, out);
  if (type == Type::f64) return accumulate_as<double>(how, x, out);
  accumulate_as<std::uint64_t>(how, x, out);
}

}  // namespace uif::ops::tensor
