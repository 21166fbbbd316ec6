#include "ops/small_matmul.h"

#include "ops/panels.h"
#include "ops/partition.h"
#include "runtime/threads.h"

namespace uif::ops {
namespace {

// `rows` rows of each of some products that follow one another along an axis.
struct Run {
  const byte *a, *b;
  byte* out;
  int64_t rows;
  BatchAxis along;
};

void multiply_run(const kernels::FloatKernels& kernels, const Matmul& call, const Run& run) {
  const kernels::Engine& engine = kernels.engine;
  const int64_t tap = 0, size = call.out.column_stride, lanes = engine.lanes, whole = call.n & -lanes;
  const auto multiply = [&](kernels::Multiply kernel, int64_t first, int64_t columns) {
    const int vectors = best_panel_vectors(engine, columns);
    kernel({run.rows,
            columns,
            run.a,
            call.a.row_stride,
            nullptr,
            &tap,
            1,
            call.k,
            run.b + first * size,
            call.b.row_stride,
            vectors * lanes * size,
            vectors,
            nullptr,
            nullptr,
            0,
            run.out + first * size,
            call.out.row_stride,
            nullptr,
            false,
            false,
            run.along.size,
            run.along.a_stride,
            run.along.b_stride,
            run.along.out_stride});
  };
  if (whole == 0) return multiply(kernels.few_columns, 0, call.n);
  multiply(engine.multiply, 0, whole);
  // The last vector steps back to fit, and so computes some columns twice.
  if (whole < call.n) multiply(engine.multiply, call.n - lanes, lanes);
}

void multiply_in_tasks(const kernels::FloatKernels& kernels, const Matmul& call) {
  constexpr int64_t kRunBytes = 32 << 10;
  const BatchAxis last = call.batch.empty() ? BatchAxis{1, 0, 0, 0, 0} : call.batch.back();
  int64_t jobs = 1;
  for (const BatchAxis& axis : call.batch) jobs *= axis.size;
  const int64_t work = call.m * (call.k + 4) * round_up(call.n, kernels.engine.lanes) + 200;
  const int threads = threads_for(static_cast<double>(jobs) * static_cast<double>(work));
  const int64_t bytes = (call.m * call.k + call.k * call.n + call.m * call.n) * call.out.column_stride;
  const Cuts runs = Cuts::of_at_most(last.size, 1, std::min(kRunBytes / bytes, divide_up(jobs, threads)));
  const Cuts rows{call.m, 1,
                  jobs % threads == 0 || jobs > 4 * threads ? 1 : std::min<int64_t>(threads, call.m)};

  runtime::parallel_for(jobs / last.size * runs.parts * rows.parts, threads, [&](int64_t task) {
    const int64_t band = task % rows.parts, part = task / rows.parts % runs.parts;
    Run run{call.a.data + rows.begin(band) * call.a.row_stride, call.b.data,
            call.out.data + rows.begin(band) * call.out.row_stride, rows.size(band), last};
    run.along.size = runs.size(part);
    int64_t job = task / rows.parts / runs.parts * last.size + runs.begin(part);
    for (auto axis = call.batch.rbegin(); axis != call.batch.rend(); job /= axis->size, ++axis) {
      const int64_t i = job % axis->size;
      run.a += i * axis->a_stride, run.b += i * axis->b_stride, run.out += i * axis->out_stride;
    }
    multiply_run(kernels, call, run);
  });
}

}  // namespace

bool multiply_small(const kernels::KernelTable& table, const Matmul& call) {
  const kernels::FloatKernels& kernels = call.out.type == DType::f64 ? table.f64 : table.f32;
  const auto is_dense = [&](const Matrix& x) {
    return x.type == kernels.engine.sum && x.column_stride == size_of(x.type);
  };
  if (!has_small_shape(call, kernels.engine) || !is_dense(call.a) || !is_dense(call.b) ||
      !is_dense(call.out) || call.bias.data || call.residual.data || call.alpha != 1 ||
      call.activation.kind != ActivationKind::none) {
    return false;
  }

  if (is_small(call) && call.batch.empty()) {
    multiply_run(kernels, call, {call.a.data, call.b.data, call.out.data, call.m, {1, 0, 0, 0, 0}});
  } else {
    multiply_in_tasks(kernels, call);
  }
  return true;
}

}  // namespace uif::ops
