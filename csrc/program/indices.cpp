#include "program/indices.h"

#include "program/arithmetic.h"
#include "program/moves.h"

namespace uif::program {

void fail_index(int64_t index, int axis, int64_t size) {
  fail({"index ", index, " is out of range for axis ", axis, ", of size ", size});
}

Tensor wide_indices(Run& run, const Tensor& indices) {
  if (!is_whole(indices.type)) fail({"indices must be whole numbers, not ", indices.type}, Failure::of_types);
  return cast(run, Role::temporary, indices, Type::i64);
}

Sizes distinct_axes(const Sizes& given, int rank) {
  Sizes axes;
  for (const int64_t each : given) {
    const int axis = axis_index(each, rank);
    if (axes.contains(axis)) fail({"axes=", given, " names an axis twice"});
    axes.push_back(axis);
  }
  return axes;
}

int64_t read_integer(const Tensor& x, const char* name) {
  if (x.size() != 1) fail({name, " must be one number, not an array of shape ", x.shape});
  return read_integers(x)[0];
}

void require_values(const Run& run) {
  if (!run.computes()) fail({"its sizes depend on the values that are fed"}, Failure::undecided);
}

Tensor places_of(Run& run, const Tensor& indices, int64_t slices, const Sizes& shape, int first, int count,
                 int64_t batches) {
  const Tensor given = contiguous(run, wide_indices(run, indices));
  Tensor places = run.allocate(Role::temporary, Type::i64, {slices});
  run.launch("", [&] {
    ops::tensor::split(slices, given.size(), [&](int64_t begin, int64_t end) {
      const int64_t *index = given.as<int64_t>() + begin * count, *const sizes = shape.begin();
      const int64_t each = slices / batches;
      const int from = first, to = first + count;
      int64_t* const out = places.as<int64_t>();
      for (int64_t i = begin, batch = begin / each; i < end; ++batch) {
        for (const int64_t stop = std::min(end, (batch + 1) * each); i < stop; ++i) {
          int64_t place = batch;
          for (int axis = from; axis < to; ++axis)
            place = place * sizes[axis] + checked_index(*index++, axis, sizes[axis]);
          out[i] = place;
        }
      }
    });
  });
  return places;
}

void move_long_slice(std::byte* to, const std::byte* from, int64_t bytes) {
  constexpr int64_t kPiece = 1 << 22;
  for (; bytes > kPiece; to += kPiece, from += kPiece, bytes -= kPiece) {
    std::memcpy(to, from, kPiece);
    runtime::check_interrupt();
  }
  std::memcpy(to, from, static_cast<size_t>(bytes));
}

void check_element_indices(const Tensor& x, const Tensor& indices, int axis) {
  bool fits = indices.rank() == x.rank();
  for (int other = 0; fits && other < x.rank(); ++other)
    fits = other == axis || indices.shape[other] <= x.shape[other];
  if (!fits) fail({"indices of shape ", indices.shape, " must fit in ", x.shape, ", except on axis ", axis});
}

}  // namespace uif::program
