// Writes slices or elements by their indices. Updates are applied in order, so the last of several wins.
#include <utility>

#include "ops/tensor/scalars.h"
#include "program/arithmetic.h"
#include "program/indices.h"
#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

using ops::tensor::in_turn;

enum class Update { replace, add, mul, max, min };

Update read_update(const Parameter& p) {
  if (!p["reduction"]) return Update::replace;
  return p["reduction"].choice<Update>({"none", "add", "mul", "max", "min"});
}

template <class T>
void combine(Update update, T* out, const T* updates, const Tensor& places, int64_t length) {
  using A = ops::tensor::Arithmetic<T>;
  const auto with = [&, list = places.as<int64_t>()](auto function) {
    const auto combine_slice = [&](int64_t i) {
      T* const to = out + list[i] * length;
      const T* const from = updates + i * length;
      in_turn(0, length, [&](int64_t j) { to[j] = function(to[j], from[j]); });
    };
    in_turn(0, places.size(), combine_slice, length);
  };
  if (update == Update::add) return with([](T a, T b) { return A::add(a, b); });
  if (update == Update::mul) return with([](T a, T b) { return A::mul(a, b); });
  with(update == Update::max ? A::max : A::min);
}

// `places` numbers slices of `length` elements, in C order.
void scatter(Run& run, Update update, const Tensor& places, int64_t length, const Sizes& updates_shape) {
  const Tensor& x = run.input(0);
  require_same_type(x, run.input(2));
  if (run.input(2).shape != updates_shape)
    fail({"the updates must have the shape ", updates_shape, ", not ", run.input(2).shape});
  const Type type = update == Update::replace ? x.type : widened(x.type);
  const Tensor updates = contiguous(run, cast(run, Role::temporary, run.input(2), type));
  Tensor out = type == x.type ? run.allocate(Role::dense_result, type, x.shape, plain_order(x.rank()), {&x})
                              : contiguous(run, cast(run, Role::temporary, x, type));
  if (type == x.type && !out.is_same_view(x)) copy(run, x, out);
  run.launch("", [&] {
    if (length == 0) return;
    if (update != Update::replace) {
      return with_wide_type(type, [&](auto zero) {
        combine(update, out.as<decltype(zero)>(), updates.as<decltype(zero)>(), places, length);
      });
    }
    const int64_t bytes = length * x.item_size();
    with_mover(bytes, [&, list = places.as<int64_t>(), to = out.data(), from = updates.data()](auto move) {
      in_turn(0, places.size(), [=](int64_t i) { move(to + list[i] * bytes, from + i * bytes); }, length);
    });
  });
  run.give(cast(run, Role::dense_result, out, x.type));
}

const Kind kScatterAt("scatter_at", [](const Parameter& p) -> Work {
  return [update = read_update(p)](Run& run) {
    const Tensor &x = run.input(0), &indices = run.input(1);
    if (indices.rank() == 0 || indices.shape.back() > x.rank())
      fail({"indices of shape ", indices.shape, " must end in at most ", x.rank(), " coordinates"});
    const auto count = static_cast<int>(indices.shape.back());
    const Sizes picked = indices.shape.part(0, indices.rank() - 1), slice = x.shape.part(count, x.rank());
    const Tensor places = places_of(run, indices, product_of(picked), x.shape, 0, count);
    scatter(run, update, places, product_of(slice), picked + slice);
  };
});

const Kind kScatterElements("scatter_elements", [](const Parameter& p) -> Work {
  return [update = read_update(p), given = p["axis"].integer()](Run& run) {
    const Tensor &x = run.input(0), &given_indices = run.input(1);
    const int axis = axis_index(given, x.rank());
    check_element_indices(x, given_indices, axis);
    // Indices that only repeat across whole axes at the end, as exporters write them, place whole slices.
    Tensor indices = given_indices;
    Sizes slices = x.shape;
    int64_t length = 1;
    for (int last = x.rank() - 1; last > axis && slices[last] > 0; --last) {
      if (indices.shape[last] != slices[last] || (slices[last] > 1 && indices.strides[last] != 0)) break;
      indices = indices.sliced(last, 0, 1);
      length *= std::exchange(slices[last], 1);
    }
    indices = wide_indices(run, indices);
    const Tensor places = run.allocate(Role::temporary, Type::i64, indices.shape);
    run.launch("", [&] {  // Among bytes, an offset is a place.
      for_each_picked(Tensor::dense(Type::u8, slices, plain_order(x.rank())), indices, axis,
                      [list = places.as<int64_t>()](int64_t i, int64_t offset) { list[i] = offset; });
    });
    scatter(run, update, places, length, given_indices.shape);
  };
});

}  // namespace
}  // namespace uif::program
