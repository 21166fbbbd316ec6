#include "ops/matmul.h"

#include "ops/partition.h"
#include "program/kinds.h"
#include "program/moves.h"
#include "program/products.h"
#include "runtime/threads.h"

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

// Inputs: rows, a stack of matrices, which of those each row is multiplied by, and a bias for each matrix.
// Every product is of one row, so that its bits do not depend on which other rows chose its matrix.
const Kind kGroupedMatmul("grouped_matmul", [](const Parameter& p) -> Work {
  return [is_transposed = p["transposed"].flag()](Run& run) {
    const Tensor &x = run.input(0), &choices = run.input(2), *bias = run.optional(3);
    if (x.rank() != 2 || run.input(1).rank() != 3 || choices.rank() != 2)
      fail({"expected a matrix, a stack of matrices and a matrix of indices"});
    const Tensor weights = is_transposed ? run.input(1).transposed({0, 2, 1}) : run.input(1);
    if (x.type != Type::f64) require_type(x, Type::f32);
    require_same_type(x, weights), require_same_type(x, bias ? *bias : x);
    const int64_t count = weights.shape[0], k = weights.shape[1], n = weights.shape[2];
    if (x.shape[1] != k || choices.shape[0] != x.shape[0] || (bias && bias->shape != Sizes{count, n}))
      fail({"the operands' sizes do not fit each other"});
    Tensor out = run.allocate(Role::dense_result, x.type, choices.shape + Sizes{n});
    if (out.size() == 0) return run.give(std::move(out));
    run.launch("gemm", [&] {
      const Sizes groups = read_integers(choices);
      std::vector<std::pair<int64_t, int64_t>> jobs;
      for (int place = 0; place < groups.size(); ++place) {
        if (groups[place] < 0 || groups[place] >= count)
          fail({"group ", groups[place], " is not among ", count});
        jobs.emplace_back(groups[place], place);
      }
      std::sort(jobs.begin(), jobs.end());  // A matrix stays in cache for its next row.
      const int threads = ops::threads_for(static_cast<double>(out.size()) * static_cast<double>(k));
      const bool shares_jobs = groups.size() >= 2 * threads;
      runtime::parallel_for(groups.size(), shares_jobs ? threads : 1, [&](int64_t job) {
        const runtime::WorkAlone alone(shares_jobs);
        const auto [group, place] = jobs[static_cast<size_t>(job)];
        ops::Matmul call;
        call.m = 1, call.k = k, call.n = n;
        call.a = matrix(x), call.a.data += place / choices.shape[1] * x.strides[0];
        call.b = matrix(weights), call.b.data += group * weights.strides[0];
        call.out = matrix(out), call.out.data += place * n * out.item_size();
        if (bias) call.bias = {bias->data() + group * bias->strides[0], call.a.type, bias->strides[1]};
        ops::matmul(call);
      });
    });
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
