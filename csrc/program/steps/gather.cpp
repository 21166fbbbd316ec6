// Picks slices or elements by their indices.
#include "program/indices.h"
#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

// `places` numbers slices among the axes from `first` to `end`, which `picked` replaces.
Tensor gather(Run& run, const Tensor& x, const Tensor& places, int first, int end, const Sizes& picked) {
  const Tensor source = contiguous(run, x);
  const Sizes before = x.shape.part(0, first), after = x.shape.part(end, x.rank());
  Tensor out = run.allocate(Role::dense_result, x.type, before + picked + after);
  if (out.size() == 0) return out;
  run.launch("", [&] {
    const int64_t bytes = product_of(after) * x.item_size(), each = places.size();
    const int64_t plane = product_of(x.shape.part(first, end)) * bytes;
    ops::tensor::split(product_of(before) * each, out.size(), [&](int64_t begin, int64_t stop) {
      with_mover(bytes, [=, list = places.as<int64_t>(), from = source.data(), to = out.data()](auto move) {
        for (int64_t i = begin, row = begin / each; i < stop; ++row) {
          for (const int64_t last = std::min(stop, (row + 1) * each); i < last; ++i)
            move(to + i * bytes, from + row * plane + list[i - row * each] * bytes);
        }
      });
    });
  });
  return out;
}

const Kind kGather("gather", [](const Parameter& p) -> Work {
  return [given = p["axis"].integer()](Run& run) {
    const Tensor &x = run.input(0), &indices = run.input(1);
    const int axis = axis_index(given, x.rank());
    if (indices.size() == 1 && indices.is_known()) {
      const Tensor slice = x.sliced(axis, checked_index(read_integers(indices)[0], axis, x.shape[axis]), 1);
      const Sizes shape = x.shape.part(0, axis) + indices.shape + x.shape.part(axis + 1, x.rank());
      return run.give(reshape(run, slice, shape));
    }
    const Tensor places = places_of(run, indices, indices.size(), x.shape, axis, 1);
    if (indices.rank() != 1 || x.is_contiguous())
      return run.give(gather(run, x, places, axis, axis + 1, indices.shape));
    // A list of indices keeps the rank, so the result can keep the layout.
    const Sizes order = x.order(), back = inverse(order);
    const auto place = static_cast<int>(back[axis]);
    run.give(gather(run, x.transposed(order), places, place, place + 1, indices.shape).transposed(back));
  };
});

const Kind kGatherAt("gather_at", [](const Parameter& p) -> Work {
  return [batch_axes = p["batch_axes"] ? p["batch_axes"].integer() : 0](Run& run) {
    const Tensor &x = run.input(0), &indices = run.input(1);
    if (batch_axes < 0 || batch_axes >= std::min(x.rank(), indices.rank()))
      fail({"batch_dims=", batch_axes, " must be from 0 to less than the rank of each input"});
    const auto first = static_cast<int>(batch_axes);
    const Sizes batch = x.shape.part(0, first), picked = indices.shape.part(0, indices.rank() - 1);
    if (picked.part(0, first) != batch) fail({"the indices' shape must begin as the data's, with ", batch});
    if (indices.shape.back() < 1 || indices.shape.back() > x.rank() - first)
      fail({"indices of shape ", indices.shape, " must end in 1 to ", x.rank() - first, " coordinates"});
    const auto count = static_cast<int>(indices.shape.back());
    const Tensor places =
        places_of(run, indices, product_of(picked), x.shape, first, count, product_of(batch));
    run.give(gather(run, x, places, 0, first + count, picked));
  };
});

const Kind kGatherElements("gather_elements", [](const Parameter& p) -> Work {
  return [given = p["axis"].integer()](Run& run) {
    const Tensor &x = run.input(0), indices = wide_indices(run, run.input(1));
    const int axis = axis_index(given, x.rank());
    check_element_indices(x, indices, axis);
    Tensor out = run.allocate(Role::dense_result, x.type, indices.shape);
    run.launch("", [&] {
      with_mover(x.item_size(), [&](auto move) {
        for_each_picked(x, indices, axis,
                        [move, to = out.data(), from = x.data(), bytes = x.item_size()](
                            int64_t i, int64_t offset) { move(to + i * bytes, from + offset); });
      });
    });
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
