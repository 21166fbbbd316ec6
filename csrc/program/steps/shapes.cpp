// Steps whose values follow from sizes.
#include <cmath>

#include "program/arithmetic.h"
#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

void give_integers(Run& run, const Sizes& shape, const Sizes& values) {
  run.ignore_values();
  Tensor out = run.allocate(Role::dense_result, Type::i64, shape);
  run.launch("", [&] { std::copy(values.begin(), values.end(), out.as<int64_t>()); });
  run.give(std::move(out));
}

const Kind kShape("shape", [](const Parameter& p) -> Work {
  return [start = p["start"].integer(), end = p["end"] ? p["end"].integer() : INT64_MAX](Run& run) {
    const Sizes& shape = run.input(0).shape;
    const auto place = [&](int64_t axis) {
      return std::clamp<int64_t>(axis < 0 ? axis + shape.size() : axis, 0, shape.size());
    };
    const Sizes part = shape.part(place(start), std::max(place(start), place(end)));
    give_integers(run, {part.size()}, part);
  };
});

const Kind kSize("size", [](Run& run) { give_integers(run, {}, {run.input(0).size()}); });

template <class T>
Tensor count_up(Run& run, Type type, T start, T step, double length) {
  if (!(length < 0x1p62)) fail({"a range of ", length, " numbers has no end"});
  Tensor out = run.allocate(Role::dense_result, type, {static_cast<int64_t>(std::max(length, 0.0))});
  run.launch("", [&] {
    T* const values = out.as<T>();
    ops::tensor::in_turn(0, out.shape[0], [&](int64_t i) { values[i] = start + static_cast<T>(i) * step; });
  });
  return out;
}

const Kind kRange("range", [](Run& run) {
  const Tensor &start = run.input(0), &limit = run.input(1), &delta = run.input(2);
  if (start.size() != 1 || limit.size() != 1 || delta.size() != 1) fail({"each input must be one number"});
  const double first = read_reals(start)[0], step = read_reals(delta)[0];
  if (step == 0) fail({"a step of 0 never ends"});
  if (is_real(start.type)) {
    const double length = std::ceil((read_reals(limit)[0] - first) / step);
    return run.give(cast(run, Role::result, count_up(run, Type::f64, first, step, length), start.type));
  }
  // Unsigned, so that the distance between any two integers fits.
  const auto whole = [](const Tensor& x) { return static_cast<std::uint64_t>(read_integers(x)[0]); };
  const std::uint64_t from = whole(start), to = whole(limit), by = whole(delta);
  const bool rises = static_cast<int64_t>(from) < static_cast<int64_t>(to);
  const std::uint64_t length = from == to || rises != (step > 0)
                                   ? 0
                                   : ((rises ? to - from : from - to) - 1) / (rises ? by : 0 - by) + 1;
  run.give(
      cast(run, Role::result, count_up(run, Type::i64, from, by, static_cast<double>(length)), start.type));
});

}  // namespace
}  // namespace uif::program
