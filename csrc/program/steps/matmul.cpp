#include "ops/matmul.h"

#include "program/kinds.h"
#include "program/moves.h"
#include "program/products.h"

namespace uif::program {
namespace {

// The last two axes. One of size 1 gets the stride that makes the matrix look row-major.
ops::Matrix matrix(const Tensor& x) {
  const int rows = x.rank() - 2, columns = x.rank() - 1;
  const int64_t across = x.shape[columns] > 1 ? x.strides[columns] : x.item_size();
  return {x.data(), facts(x.type).dtype, x.shape[rows] > 1 ? x.strides[rows] : x.shape[columns] * across,
          across};
}

// Inputs: a, b, nothing (the place of an addend), and for exact sums the zero points of a and of b.
const Kind kMatmul("matmul", [](Run& run) {
  const Tensor &left = run.input(0), &right = run.input(1);
  const bool is_exact = is_byte(left.type) && is_byte(right.type);
  if (!is_exact) {
    require_same_type(left, right);
    if (left.type != Type::f64) require_type(left, Type::f32);
  }
  if (run.optional(2)) fail({"a product in a program takes no addend"});
  if (!left.rank() || !right.rank() || left.shape.back() != right.shape[std::max(right.rank() - 2, 0)])
    fail({"the operands' inner sizes differ"});
  const Tensor a = left.rank() > 1 ? left : reshape(run, left, Sizes{1} + left.shape);
  const Tensor b = right.rank() > 1 ? right : reshape(run, right, right.shape + Sizes{1});

  ops::Matmul call;
  call.m = a.shape[a.rank() - 2], call.k = a.shape.back(), call.n = b.shape.back();
  const Sizes batch = broadcast_shapes(a.shape.part(0, a.rank() - 2), b.shape.part(0, b.rank() - 2));
  Sizes shape = batch;
  if (left.rank() > 1) shape.push_back(call.m);
  if (right.rank() > 1) shape.push_back(call.n);
  Tensor out = run.allocate(Role::dense_result, is_exact ? Type::i32 : left.type, shape);
  const double flops = 2 * static_cast<double>(out.size()) * static_cast<double>(call.k);
  if (flops >= 0x1p60) fail({"the product is too large ever to finish"});
  if (is_exact) check_terms(call.k);
  if (out.size() == 0) return run.give(std::move(out));  // Its other sizes may be absurd.

  const Tensor all_a = a.broadcast(batch + Sizes{call.m, call.k}),
               all_b = b.broadcast(batch + Sizes{call.k, call.n});
  const Tensor all_out = *out.reshaped(batch + Sizes{call.m, call.n});
  call.a = matrix(all_a), call.b = matrix(all_b), call.out = matrix(all_out);
  call.a.quantization.zero_point = read_zero_point(run.optional(3), a);
  const std::vector<std::int32_t> zero_points = read_zero_points(run.optional(4), b, call.n);
  if (!zero_points.empty()) call.b_quantization.zero_points = zero_points.data();
  for (int axis = 0; axis < batch.size(); ++axis) {
    if (batch[axis] != 1)
      call.batch.push_back({batch[axis], all_a.strides[axis], all_b.strides[axis], 0, all_out.strides[axis]});
  }
  run.launch("gemm", [&] { ops::matmul(call); });
  if (run.rows()) run.rows()->back().flops = flops;
  run.give(std::move(out));
});

}  // namespace
}  // namespace uif::program
