#include "ops/matmul.h"

#include <cstring>

#include "ops/copy.h"
#include "ops/engine.h"
#include "ops/matrix_tasks.h"
#include "runtime/caches.h"
#include "runtime/registry.h"

namespace uif::ops {
namespace {

using kernels::Engine;
using kernels::KernelTable;

// What one task's block of results may take; its partial sums and its staged copies are each as large.
constexpr int64_t kTaskBytes = 2 << 20;

// Matrices stacked evenly over one right operand are a single, taller matrix.
bool can_fold(const Matmul& call) {
  if (call.batch.empty()) return false;
  const BatchAxis& axis = call.batch.back();
  const auto continues = [&](const Matrix& x, int64_t stride) {
    return !x.data || stride == call.m * x.row_stride;
  };
  return axis.size == 1 ||
         (axis.b_stride == 0 && (call.m == 1 || (continues(call.a, axis.a_stride) &&
                                                 continues(call.residual, axis.residual_stride) &&
                                                 continues(call.out, axis.out_stride))));
}

Matmul folded(Matmul call) {
  const BatchAxis axis = call.batch.back();
  call.batch.pop_back();
  if (call.m == 1) {
    call.a.row_stride = axis.a_stride;
    call.residual.row_stride = axis.residual_stride;
    call.out.row_stride = axis.out_stride;
  }
  call.m *= axis.size;
  return call;
}

// A result narrower than half a vector wastes most lanes; its transpose has few rows instead.
bool is_better_transposed(const Matmul& call, const Engine& engine) {
  return 2 * call.n <= engine.lanes && call.m > 4 * call.n && call.k >= 4 * engine.lanes &&
         call.a.type == engine.a && !is_8bit(call.a.type) && !is_8bit(call.b.type) &&
         !(call.bias.data && call.residual.data);
}

Matmul transposed(Matmul call) {
  if (call.bias.data) {
    call.residual = {const_cast<byte*>(call.bias.data), call.bias.type, 0, call.bias.stride};
    call.beta = 1;
    call.bias = {};
    for (BatchAxis& axis : call.batch) axis.residual_stride = 0;
  }
  std::swap(call.m, call.n);
  std::swap(call.a, call.b);
  for (Matrix* x : {&call.a, &call.b, &call.residual, &call.out}) std::swap(x->row_stride, x->column_stride);
  for (BatchAxis& axis : call.batch) std::swap(axis.a_stride, axis.b_stride);
  return call;
}

// Few rows by a right operand whose columns are contiguous: dot products, with nothing packed.
void multiply_by_dots(const KernelTable& table, const Engine& engine, const Matmul& call,
                      const Finish& finish) {
  const int64_t size = size_of(engine.sum), longest = 16384 / size;
  const auto dots = (engine.sum == DType::f64 ? table.f64 : table.f32).dots;
  const MatrixGrid grid{{call.m, call.m, 1}, Cuts::of_at_most(call.n, 8, 4096), {1, 0, 0}};
  for_each_matrix_task(call, finish, grid, [&](const MatrixTask& task, const Output& output) {
    runtime::Scratch scratch;
    const int64_t sums_stride = round_up(task.columns * size, kCacheLine);
    const int64_t a_stride = spread_stride(round_up(std::min(call.k, longest) * size, kCacheLine));
    byte* sums = scratch.take(static_cast<size_t>(task.rows * sums_stride));
    byte* a = scratch.take(static_cast<size_t>(task.rows * a_stride));
    std::memset(sums, 0, static_cast<size_t>(task.rows * sums_stride));
    for (int64_t k = 0; k < call.k; k += longest) {
      const int64_t depth = std::min(longest, call.k - k);
      copy(table, {task.a.data + k * task.a.column_stride, task.a.type, {1, task.a.quantization.zero_point}},
           {a, engine.a}, {{depth, task.a.column_stride, size}, {task.rows, task.a.row_stride, a_stride}});
      dots({task.rows, task.columns, depth, a, a_stride,
            task.b.data + k * size + task.column * task.b.column_stride, task.b.column_stride, sums,
            sums_stride});
    }
    // A product of no steps applies the epilogue.
    const int64_t tap = 0;
    engine.multiply({task.rows, task.columns, a, 0, nullptr, &tap, 1, 0, a, 0, 0, engine.panel_vectors,
                     nullptr, sums, sums_stride, output.target().data, output.target().strides[kWidth],
                     &output.epilogue()});
  });
}

void multiply_by_panels(const KernelTable& table, const Engine& engine, const Matmul& call,
                        const Finish& finish, const std::int32_t* zero_points) {
  const runtime::Caches& caches = runtime::caches();
  const int64_t width = best_panel_width(engine, call.n), tile_rows = engine.tile_rows[width / engine.lanes];
  const int64_t sum_size = size_of(engine.sum), step_bytes = engine.k_group * size_of(engine.b);
  Right right{{{call.b.type, engine.k_group, width, 1, call.k}, nullptr, 0, zero_points}, call.n, call.b};

  // Packing pays only if B's block would not stay in L1 as it is, and enough rows then reuse it.
  const bool has_kernel = call.b.type == engine.b || (call.m <= 2 * kernels::kNarrowRows &&
                                                      engine.multiply_narrow[static_cast<int>(call.b.type)]);
  const bool readable =
      engine.k_group == 1 && has_kernel && !zero_points && call.b.column_stride == size_of(call.b.type);
  const int64_t row_span = std::max<int64_t>(std::abs(call.b.row_stride), 1);
  Blocking blocking;
  int64_t task_columns;
  if (readable && call.m <= 64 && std::min<int64_t>(call.k, 128) * row_span <= 16384) {
    right.in_place = true;
    blocking = {std::max<int64_t>(16384 / row_span, 128), round_up(call.n, width)};
    blocking.steps = std::min<int64_t>(blocking.steps, 512);
    task_columns = 4096;
  } else if (readable && call.m <= 2 * tile_rows) {
    // A few whole rows of B at a time, which is the order that memory likes.
    right.in_place = true;
    blocking = {8, round_up(call.n, width)};
    task_columns = 65536 / sum_size / call.m;
  } else {
    blocking.steps = call.m <= 8 * tile_rows ? 64 : 384;
    const int64_t steps =
        Cuts::of_at_most(std::max<int64_t>(right.panels.layout.steps(), 1), 4, blocking.steps).longest();
    task_columns = blocking.columns =
        whole_units(std::min<int64_t>(caches.l2 / 2048 * 1024 / (steps * step_bytes), 2048), width);
  }
  const Cuts columns = Cuts::of_at_most(call.n, width, task_columns);
  const Cuts rows = Cuts::of_at_most(
      call.m, tile_rows,
      kTaskBytes / (std::max(columns.longest(), std::min(call.k, blocking.steps)) * sum_size));
  const TaskCost cost{6, right.in_place ? 3.0 : 10.0, 8000.0 / static_cast<double>(call.k + 1)};
  for_each_matrix_task(
      call, finish, {rows, columns, cost}, [&](const MatrixTask& task, const Output& output) {
        Right part = right;
        part.matrix = task.b;
        multiply(table, engine, {task.a, task.rows}, part.slice(task.column, task.columns), blocking, output);
      });
}

}  // namespace

void matmul(const Matmul& call) {
  if (call.m == 0 || call.n == 0) return;
  for (const BatchAxis& axis : call.batch) {
    if (axis.size == 0) return;
  }
  if (can_fold(call)) return matmul(folded(call));

  const KernelTable& table = runtime::active_kernels();
  const std::int32_t* zero_points = nonzero(call.b_quantization.zero_points, call.n);
  const Engine& engine = choose_engine(
      table, {call.a.type, call.b.type, call.out.type, fits_int8(call.b.type, zero_points, call.n), true});
  if (is_better_transposed(call, engine)) return matmul(transposed(call));

  runtime::Scratch scratch;
  const double scale = call.alpha * (is_8bit(call.a.type) ? call.a.quantization.scale : 1.0);
  const Finish finish(table,
                      {call.n, scale, call.b_quantization.scales, call.bias, call.beta, call.activation},
                      engine.sum, call.out.type, scratch);
  const bool dense_columns = call.b.type == engine.sum && call.b.row_stride == size_of(call.b.type);
  if (dense_columns && call.m <= 12 && call.k >= 4 * engine.lanes * std::min<int64_t>(call.m, 4)) {
    return multiply_by_dots(table, engine, call, finish);
  }
  multiply_by_panels(table, engine, call, finish, zero_points);
}

}  // namespace uif::ops
