#include "ops/attention.h"

#include <cmath>

#include "program/arithmetic.h"
#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

constexpr float kZero = 0, kHidden = -HUGE_VALF;

// Heads are nearly always joined next, and in this order that takes no copy.
Sizes by_token() { return {0, 2, 1, 3}; }

ops::Heads heads(const Tensor& x) {
  return {x.data(), {x.strides[0], x.strides[1], x.strides[2], x.strides[3]}};
}

// What to add to scores of this shape, with contiguous rows. What is broadcast stays so.
Tensor additive(Run& run, Tensor mask, const Sizes& shape) {
  mask = mask.broadcast(shape);
  for (int axis = 0; axis < 3; ++axis) {
    if (mask.strides[axis] == 0 && shape[axis] > 1) mask = mask.sliced(axis, 0, 1);
  }
  if (mask.type == Type::boolean) {
    mask = select(run, Role::temporary, mask, Tensor::scalar(Type::f32, &kZero),
                  Tensor::scalar(Type::f32, &kHidden));
  } else if (mask.type != Type::f32) {
    mask = cast(run, Role::temporary, mask, Type::f32);
  }
  if (shape[3] > 1 && mask.strides[3] != mask.item_size()) mask = contiguous(run, mask);
  return mask.broadcast(shape);
}

// q, k, v and out are of (batch, heads, rows, columns), and fit each other.
void launch(Run& run, ops::Attention call, const Tensor& q, const Tensor& k, const Tensor& v,
            const Tensor* mask, const Tensor& out) {
  for (const Tensor* x : {&q, &k, &v}) require_type(*x, Type::f32);
  std::optional<Tensor> terms;
  if (mask) terms = additive(run, *mask, out.shape.part(0, 3) + Sizes{k.shape[2]});
  if (out.size() == 0) return;
  call.batch = q.shape[0], call.kv_heads = k.shape[1], call.group = q.shape[1] / k.shape[1];
  call.queries = q.shape[2], call.keys = k.shape[2], call.depth = q.shape[3], call.value_depth = v.shape[3];
  call.q = heads(q), call.k = heads(k), call.v = heads(v), call.out = heads(out);
  if (terms) call.mask = heads(*terms);
  const double flops = 2 * static_cast<double>(out.size() / call.value_depth) *
                       static_cast<double>(call.keys) * static_cast<double>(call.depth + call.value_depth);
  if (flops >= 0x1p60) fail({"the product is too large ever to finish"});
  run.launch("blocks", [&] { ops::attend(call); });
  if (run.rows()) run.rows()->back().flops = flops;
}

Sizes read_lengths(Run& run, const Tensor& lengths, const Tensor& k) {
  if (!is_whole(lengths.type) || lengths.size() != k.shape[0])
    fail({"expected a whole number of keys for each of ", k.shape[0], " samples"});
  const Sizes counts = run.computes() ? read_integers(lengths) : Sizes();
  for (const int64_t count : counts) {
    if (count < 0 || count > k.shape[2]) fail({"a sample cannot have ", count, " of ", k.shape[2], " keys"});
  }
  return counts;
}

// ONNX's Attention. Inputs: q, k and v, a mask, the past keys that k begins with, and each sample's number of
// keys.
const Kind kAttention("attention", [](const Parameter& p) -> Work {
  constexpr int64_t kFarthest = int64_t{1} << 61;
  ops::Attention options;
  options.softcap = static_cast<float>(p["softcap"].real());
  options.zero_rows = ops::ZeroRows::masked;
  options.behind = std::min(p["behind"].integer(), kFarthest),
  options.ahead = std::min(p["ahead"].integer(), kFarthest);
  const auto scale = p["scale"] ? std::optional(p["scale"].real()) : std::nullopt;
  return [options, scale](Run& run) {
    const Tensor &q = run.input(0), &k = run.input(1), &v = run.input(2);
    const Tensor *mask = run.optional(3), *past = run.optional(4), *lengths = run.optional(5);
    for (const Tensor* x : {&q, &k, &v, past}) {
      if (x && x->rank() != 4) fail({"expected four axes, or three and the numbers of heads"});
    }
    if (q.shape[0] != k.shape[0] || q.shape[3] != k.shape[3] || k.shape.part(0, 3) != v.shape.part(0, 3) ||
        (k.shape[1] ? q.shape[1] % k.shape[1] : q.shape[1]) != 0) {
      fail({"queries ", q.shape, ", keys ", k.shape, " and values ", v.shape, " do not fit each other"});
    }
    const Tensor out =
        run.allocate(Role::temporary, q.type, q.shape.part(0, 3) + Sizes{v.shape[3]}, by_token());
    const Sizes counts = lengths ? read_lengths(run, *lengths, k) : Sizes();
    ops::Attention call = options;
    call.scale = static_cast<float>(scale.value_or(1 / std::sqrt(static_cast<double>(q.shape[3]))));
    call.position = past ? past->shape[2] : 0;
    call.lengths = lengths ? counts.begin() : nullptr;
    // A mask that is too short hides the rest.
    const int64_t keys = mask && mask->rank() ? std::min(mask->shape.back(), k.shape[2]) : k.shape[2];
    launch(run, call, q, k.sliced(2, 0, keys), v.sliced(2, 0, keys), mask, out);
    run.give(out);
  };
});

// softmax(scale * q @ k + mask) @ v, with the broadcasting of those operators and up to four axes. Each head
// of k and v counts `repeats` times over. With `guarded`, a weight that is NaN becomes zero.
const Kind kSoftmaxProduct("softmax_product", [](const Parameter& p) -> Work {
  ops::Attention call;
  call.scale = static_cast<float>(p["scale"].real());
  call.zero_rows = p["guarded"].flag() ? ops::ZeroRows::all : ops::ZeroRows::none;
  return [call, repeats = p["repeats"].integer()](Run& run) {
    const Tensor &q = run.input(0), &k = run.input(1), &v = run.input(2), *mask = run.optional(3);
    for (const Tensor* x : {&q, &k, &v}) {
      if (x->rank() < (repeats == 1 ? 2 : 4) || x->rank() > 4)
        fail({"expected matrices, with up to four axes"});
    }
    if (mask) require_type(*mask, Type::f32);
    if (repeats < 1 || repeats > 1 << 20) fail({"heads cannot be repeated ", repeats, " times"});
    const auto front = [](const Tensor& x, int64_t times) {
      Sizes shape = x.shape.part(0, x.rank() - 2);
      if (times > 1) shape[1] = std::min(shape[1], int64_t{1} << 40) * times;
      return shape;
    };
    const int64_t depth = q.shape.back(), value_depth = v.shape.back();
    Sizes scores =
        broadcast_shapes(front(q, 1), front(k, repeats)) + Sizes{q.shape[q.rank() - 2], k.shape.back()};
    if (mask) scores = broadcast_shapes(scores, mask->shape);
    const int64_t queries = scores[scores.size() - 2], keys = scores.back();
    if (k.shape[k.rank() - 2] != depth || v.shape[v.rank() - 2] != keys)
      fail({"the operands' inner sizes differ"});
    const Sizes batch = broadcast_shapes(scores.part(0, scores.size() - 2), front(v, repeats));
    if (batch.size() > 2) fail({"expected a mask with up to four axes"});

    const Sizes outer = Sizes(2 - batch.size(), 1) + batch, shared{outer[0], outer[1] / repeats};
    const Tensor out = run.allocate(Role::temporary, q.type, outer + Sizes{queries, value_depth},
                                    batch.size() == 2 ? by_token() : plain_order(4));
    launch(run, call, q.broadcast(outer + Sizes{queries, depth}),
           k.broadcast(shared + Sizes{depth, keys}).transposed({0, 1, 3, 2}),
           v.broadcast(shared + Sizes{keys, value_depth}), mask, out);
    run.give(reshape(run, out, batch + Sizes{queries, value_depth}));
  };
});

}  // namespace
}  // namespace uif::program
