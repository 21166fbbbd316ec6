#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

// The parts as one view, if they lie side by side already.
std::optional<Tensor> joined(const Run& run, int axis, const Sizes& shape) {
  Tensor whole = run.input(0);
  whole.shape = shape;
  if (whole.strides[axis] == 0) return std::nullopt;
  int64_t first = 0;
  for (int i = 0; i < run.inputs(); first += run.input(i++).shape[axis]) {
    if (!whole.sliced(axis, first, run.input(i).shape[axis]).is_same_view(run.input(i))) return std::nullopt;
  }
  return whole;
}

const Kind kConcat("concat", [](const Parameter& p) -> Work {
  return [given = p["axis"].integer()](Run& run) {
    const Tensor& leader = run.input(0);
    const int axis = axis_index(given, leader.rank());
    Sizes shape = leader.shape;
    int64_t total = 0;
    OrderVote vote;
    for (int i = 0; i < run.inputs(); ++i) {
      const Tensor& part = run.input(i);
      require_same_type(leader, part);
      if (part.rank() == leader.rank()) shape[axis] = part.shape[axis];
      if (part.shape != shape) fail({"the inputs may differ only along axis ", axis});
      total = std::min(total + shape[axis], int64_t{1} << 60);
      vote.add(part);
    }
    shape[axis] = total;
    run.check_size(leader.type, shape);
    if (std::optional<Tensor> whole = joined(run, axis, shape)) return run.give(*std::move(whole));

    Tensor out = run.allocate(Role::result, leader.type, shape, vote.order(shape.size()));
    int64_t first = 0;
    for (int i = 0; i < run.inputs(); first += run.input(i++).shape[axis]) {
      Tensor place = out.sliced(axis, first, run.input(i).shape[axis]);
      if (!place.is_same_view(run.input(i))) copy(run, run.input(i), std::move(place));
    }
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
