// What a transformer does by a token's position: it turns queries and keys, and writes to a cache.
#include "ops/tensor/split.h"
#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

// The members of a pair are neighbours if Step is 2, and else `pairs` apart.
template <int Step>
void rotate(const float* __restrict x, const float* __restrict cos, const float* __restrict sin,
            float* __restrict out, int64_t pairs) {
  const int64_t apart = Step == 2 ? 1 : pairs;
  for (int64_t i = 0; i < pairs; ++i) {
    const float a = x[i * Step], b = x[i * Step + apart];
    out[i * Step] = a * cos[i] - b * sin[i];
    out[i * Step + apart] = a * sin[i] + b * cos[i];
  }
}

Tensor with_dense_rows(Run& run, const Tensor& x) {
  return x.shape.back() > 1 && x.strides.back() != x.item_size() ? contiguous(run, x) : x;
}

// Inputs: x, the cosines, the sines and, if those are tables, each token's row in them.
const Kind kRotary("rotary", [](const Parameter& p) -> Work {
  return [heads = p["heads"].integer(), turned = p["turned"].integer(),
          turn = p["interleaved"].flag() ? rotate<2> : rotate<1>](Run& run) {
    const Tensor &given = run.input(0), *positions = run.optional(3);
    for (int i = 0; i < 3; ++i) require_type(run.input(i), Type::f32);
    if (given.rank() != 3 && given.rank() != 4) fail({"expected three axes or four"});
    if (given.rank() == 3 && (heads < 1 || given.shape[2] % heads))
      fail({"num_heads=", heads, " does not divide the last axis of ", given.shape});
    const Sizes swap{0, 2, 1, 3};
    const Sizes shape = given.rank() == 4 ? given.transposed(swap).shape
                                          : given.shape.part(0, 2) + Sizes{heads, given.shape[2] / heads};
    const Tensor out = run.allocate(Role::temporary, given.type, shape);
    const Tensor x =
        with_dense_rows(run, given.rank() == 4 ? given.transposed(swap) : reshape(run, given, shape));
    const int64_t depth = shape[3], width = turned ? turned : depth;
    if (width < 0 || width > depth || width % 2)
      fail({"cannot turn ", width, " of a head's ", depth, " elements in pairs"});
    const Tensor& table = run.input(1);
    if (table.rank() != (positions ? 2 : 3) || table.shape.back() != width / 2 ||
        table.shape != run.input(2).shape)
      fail({"the cosines and sines must have ", positions ? 2 : 3, " axes, the last of size ", width / 2});
    const Sizes tokens = shape.part(0, 2), angles = positions ? table.shape : tokens + Sizes{width / 2};
    const Tensor cos = with_dense_rows(run, table).broadcast(angles),
                 sin = with_dense_rows(run, run.input(2)).broadcast(angles);
    Sizes rows;
    if (positions) {
      const Tensor each = positions->broadcast(tokens);
      if (run.computes()) rows = read_integers(each);
      for (const int64_t row : rows) {
        if (row < 0 || row >= table.shape[0])
          fail({"position ", row, " is not among the table's ", table.shape[0]});
      }
    }
    run.launch("", [&] {
      ops::tensor::split(x.size() ? product_of(tokens) : 0, x.size(), [&](int64_t first, int64_t end) {
        for (int64_t token = first; token < end; ++token) {
          const auto at = [&, sample = token / shape[1], place = token % shape[1]](const Tensor& t,
                                                                                   int64_t head) {
            const int64_t offset = t.rank() == 2
                                       ? rows[token] * t.strides[0]
                                       : sample * t.strides[0] + place * t.strides[1] + head * t.strides[2];
            return reinterpret_cast<float*>(t.data() + offset);
          };
          for (int64_t head = 0; head < shape[2]; ++head) {
            turn(at(x, head), at(cos, 0), at(sin, 0), at(out, head), width / 2);
            std::copy(at(x, head) + width, at(x, head) + depth, at(out, head) + width);
          }
        }
      });
    });
    run.give(given.rank() == 4 ? out.transposed(swap) : reshape(run, out, given.shape));
  };
});

// Inputs: a cache, what to write along its `axis`, where that starts in each sample, and what to extend the
// cache with first.
const Kind kTensorScatter("tensor_scatter", [](const Parameter& p) -> Work {
  return [given = p["axis"].integer(), wraps = p["circular"].flag()](Run& run) {
    const Tensor &cache = run.input(0), &update = run.input(1), *indices = run.optional(2);
    const int axis = axis_index(given, cache.rank());
    if (axis == 0) fail({"axis ", given, " is the batch's"});
    const auto length_of = [&](const Tensor& x) {
      require_same_type(cache, x);
      Sizes shape = cache.shape;
      if (x.rank() == cache.rank()) shape[axis] = x.shape[axis];
      if (x.shape != shape) fail({"the inputs may differ only along axis ", axis});
      return shape[axis];
    };
    const Tensor* more = run.optional(3);
    const int64_t count = length_of(update), held = cache.shape[axis],
                  room = held + (more ? length_of(*more) : 0);
    if (count > room) fail({"a cache of ", room, " has no room for ", count});
    if (indices && indices->shape != Sizes{cache.shape[0]}) fail({"expected an index for each sample"});
    Sizes shape = cache.shape;
    shape[axis] = room;
    Tensor out = run.allocate(Role::dense_result, cache.type, shape, plain_order(cache.rank()), {&cache});
    if (!out.is_same_view(cache)) copy(run, cache, out.sliced(axis, 0, held));
    if (more) copy(run, *more, out.sliced(axis, held, room - held));
    if (!indices || !run.computes()) {
      copy(run, update, out.sliced(axis, 0, count));
      return run.give(std::move(out));
    }
    const Sizes starts = read_integers(*indices);
    for (int sample = 0; sample < starts.size() && count > 0; ++sample) {
      const int64_t start = wraps ? (starts[sample] % room + room) % room : starts[sample];
      if (!wraps && (start < 0 || start > room - count))
        fail({"a cache of ", room, " has no room for ", count, " from index ", start});
      const Tensor from = update.sliced(0, sample, 1), to = out.sliced(0, sample, 1);
      const int64_t fitting = std::min(count, room - start);
      copy(run, from.sliced(axis, 0, fitting), to.sliced(axis, start, fitting));
      copy(run, from.sliced(axis, fitting, count - fitting), to.sliced(axis, 0, count - fitting));
    }
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
