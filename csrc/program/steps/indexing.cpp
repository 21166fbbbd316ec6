// Gathers and scatters, which move whole slices of a contiguous tensor.
#include <cstring>

#include "ops/tensor/split.h"
#include "program/arithmetic.h"
#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

using ops::tensor::in_turn;

void move_slice(std::byte* to, const std::byte* from, int64_t bytes) {
  constexpr int64_t kPiece = 1 << 22;
  for (; bytes > kPiece; to += kPiece, from += kPiece, bytes -= kPiece) {
    std::memcpy(to, from, kPiece);
    runtime::check_interrupt();
  }
  std::memcpy(to, from, static_cast<size_t>(bytes));
}

int64_t checked(int64_t index, int axis, int64_t size) {
  if (index < -size || index >= size)
    fail({"index ", index, " is out of range for axis ", axis, ", of size ", size});
  return index < 0 ? index + size : index;
}

// The place of each slice that `indices` picks, which has `count` coordinates each, for the axes from
// `first`.
Tensor places_of(Run& run, const Tensor& indices, const Sizes& shape, int first, int count) {
  if (!is_whole(indices.type)) fail({"indices must be whole numbers, not ", indices.type}, Failure::of_types);
  const Tensor given = contiguous(run, cast(run, Role::temporary, indices, Type::i64));
  Tensor places = run.allocate(Role::temporary, Type::i64, {given.size() / count});
  run.launch("", [&] {
    const int64_t* index = given.as<int64_t>();
    in_turn(0, places.shape[0], [&](int64_t i) {
      int64_t place = 0;
      for (int axis = first; axis < first + count; ++axis)
        place = place * shape[axis] + checked(*index++, axis, shape[axis]);
      places.as<int64_t>()[i] = place;
    });
  });
  return places;
}

Tensor gather(Run& run, const Tensor& x, const Tensor& indices, int first, int count, const Sizes& picked) {
  const Tensor places = places_of(run, indices, x.shape, first, count), source = contiguous(run, x);
  const Sizes before = x.shape.part(0, first), after = x.shape.part(first + count, x.rank());
  Tensor out = run.allocate(Role::dense_result, x.type, before + picked + after);
  if (out.size() == 0) return out;
  run.launch("", [&] {
    const int64_t bytes = product_of(after) * x.item_size(), each = places.size();
    const int64_t plane = product_of(x.shape.part(first, first + count)) * bytes;
    ops::tensor::split(product_of(before) * each, out.size(), [&](int64_t begin, int64_t end) {
      const std::byte* from = source.data() + begin / each * plane;
      for (int64_t i = begin, place = begin % each; i < end; ++i) {
        move_slice(out.data() + i * bytes, from + places.as<int64_t>()[place] * bytes, bytes);
        if (++place == each) place = 0, from += plane;
      }
    });
  });
  return out;
}

const Kind kGather("gather", [](const Parameter& p) -> Work {
  return [given = p["axis"].integer()](Run& run) {
    const Tensor &x = run.input(0), &indices = run.input(1);
    const int axis = axis_index(given, x.rank());
    if (indices.size() != 1 || !indices.is_known())
      return run.give(gather(run, x, indices, axis, 1, indices.shape));
    const Tensor slice = x.sliced(axis, checked(read_integers(indices)[0], axis, x.shape[axis]), 1);
    run.give(reshape(run, slice, x.shape.part(0, axis) + indices.shape + x.shape.part(axis + 1, x.rank())));
  };
});

int count_coordinates(const Tensor& x, const Tensor& indices) {
  if (indices.rank() == 0 || indices.shape.back() < 1 || indices.shape.back() > x.rank())
    fail({"indices of shape ", indices.shape, " must end in 1 to ", x.rank(), " coordinates"});
  return static_cast<int>(indices.shape.back());
}

const Kind kGatherAt("gather_at", [](Run& run) {
  const Tensor &x = run.input(0), &indices = run.input(1);
  const int count = count_coordinates(x, indices);
  run.give(gather(run, x, indices, 0, count, indices.shape.part(0, indices.rank() - 1)));
});

const Kind kScatterAt("scatter_at", [](Run& run) {
  const Tensor &x = run.input(0), &indices = run.input(1);
  const Sizes slice = x.shape.part(count_coordinates(x, indices), x.rank());
  const Sizes wanted = indices.shape.part(0, indices.rank() - 1) + slice;
  require_same_type(x, run.input(2));
  if (run.input(2).shape != wanted)
    fail({"the updates must have the shape ", wanted, ", not ", run.input(2).shape});
  const Tensor places = places_of(run, indices, x.shape, 0, x.rank() - slice.size());
  const Tensor updates = contiguous(run, run.input(2));
  Tensor out = run.allocate(Role::dense_result, x.type, x.shape, plain_order(x.rank()), {&x});
  if (!out.is_same_view(x)) copy(run, x, out);
  run.launch("", [&] {
    const int64_t bytes = product_of(slice) * x.item_size();
    const auto put = [&](int64_t i) {
      move_slice(out.data() + places.as<int64_t>()[i] * bytes, updates.data() + i * bytes, bytes);
    };
    if (bytes > 0) in_turn(0, places.shape[0], put, product_of(slice));
  });
  run.give(std::move(out));
});

}  // namespace
}  // namespace uif::program
