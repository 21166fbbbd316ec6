#include "ops/tensor/reduce.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "ops/tensor/elementwise.h"
#include "ops/tensor/split.h"
#include "runtime/registry.h"

namespace uif::ops::tensor {
namespace {

constexpr int64_t kColumns = 128;  // that one task takes

int64_t size(const Stack& x) { return x.outer * x.n * x.inner; }
const float* row(const Stack& x, int64_t index) {
  return reinterpret_cast<const float*>(x.data) + index * x.n;
}

// Of `count` values: their sum, and the sum of their squared distances from their mean.
struct Moments {
  double count = 0, sum = 0, squares = 0;

  double mean() const { return sum / count; }

  // Chan's update, which stays accurate when the mean is far larger than the spread.
  void merge(const Moments& other) {
    if (count > 0 && other.count > 0) {
      const double gap = other.sum * count - sum * other.count;
      squares += gap * gap / (count * other.count * (count + other.count));
    }
    count += other.count;
    sum += other.sum;
    squares += other.squares;
  }
};

// Sums in float32 only over a few rows at a time.
void measure_columns(const kernels::TensorKernels& k, kernels::Columns columns, bool with_squares,
                     Moments* found) {
  constexpr int64_t kRows = 64;
  float sums[kColumns], squares[kColumns];
  for (int64_t first = 0; first < columns.rows; first += kRows) {
    if (first % (64 * kRows) == 0) runtime::check_interrupt();
    const int64_t rows = std::min(kRows, columns.rows - first);
    k.column_sums({columns.x + first * columns.stride, columns.stride, rows, columns.count}, sums,
                  with_squares ? squares : nullptr);
    if (with_squares) {
      for (int64_t i = 0; i < columns.count; ++i)
        found[i].merge({static_cast<double>(rows), sums[i], squares[i]});
    } else {
      for (int64_t i = 0; i < columns.count; ++i) found[i].sum += sums[i];
    }
  }
  for (int64_t i = 0; i < columns.count; ++i) found[i].count = static_cast<double>(columns.rows);
}

// Calls report(outer * inner + column, moments) once for each column, from any thread.
template <class Report>
void for_each_column(const Stack& x, bool with_squares, const Report& report) {
  constexpr int64_t kEnoughTasks = 16, kFewestRows = 512;
  const kernels::TensorKernels& k = runtime::active_kernels().tensor;
  const int64_t across = pieces(x.inner, kColumns), blocks = x.outer * across;
  if (blocks == 0) return;
  // Tall blocks are summed in segments, cut by their height alone: no bit depends on the thread count, or on
  // the other blocks. If the blocks are few, each segment is a task.
  const int64_t segments = std::clamp<int64_t>(x.n / kFewestRows, 1, kEnoughTasks);
  const bool apart = segments > 1 && blocks < kEnoughTasks;
  std::vector<Moments> parts(apart ? blocks * segments * kColumns : 0);
  const auto count_of = [&](int64_t block) {
    return std::min(kColumns, x.inner - block % across * kColumns);
  };
  const auto report_block = [&](int64_t block, const Moments* found) {
    const int64_t first = block / across * x.inner + block % across * kColumns;
    for (int64_t i = 0, count = count_of(block); i < count; ++i) report(first + i, found[i]);
  };

  const auto measure_segment = [&](int64_t block, int64_t segment, Moments* found) {
    const int64_t top = x.n * segment / segments, bottom = x.n * (segment + 1) / segments;
    const byte* corner =
        x.data + block / across * x.outer_stride + top * x.stride + block % across * kColumns * kFloat;
    std::fill_n(found, count_of(block), Moments{});
    measure_columns(k, {corner, x.stride, bottom - top, count_of(block)}, with_squares, found);
  };

  if (!apart) {
    return split(blocks, size(x), [&](int64_t first, int64_t end) {
      Moments found[kColumns];
      std::vector<Moments> next(segments > 1 ? kColumns : 0);
      for (int64_t block = first; block < end; ++block) {
        measure_segment(block, 0, found);
        for (int64_t segment = 1; segment < segments; ++segment) {
          measure_segment(block, segment, next.data());
          for (int64_t i = 0, count = count_of(block); i < count; ++i) found[i].merge(next[i]);
        }
        report_block(block, found);
      }
    });
  }
  split(blocks * segments, size(x), [&](int64_t first, int64_t end) {
    for (int64_t task = first; task < end; ++task)
      measure_segment(task % blocks, task / blocks, &parts[task * kColumns]);
  });
  for (size_t i = blocks * kColumns; i < parts.size(); ++i) parts[i % (blocks * kColumns)].merge(parts[i]);
  for (int64_t block = 0; block < blocks; ++block) report_block(block, &parts[block * kColumns]);
}

template <class Body>
void for_each_row(const Stack& x, const Body& body) {
  const kernels::TensorKernels& k = runtime::active_kernels().tensor;
  split(x.outer, size(x), [&](int64_t first, int64_t end) {
    for (int64_t index = first; index < end; ++index) body(k, index);
  });
}

void add_up(const Stack& x, double divisor, float* out) {
  constexpr int64_t kShortRow = 8;  // Calling the kernel would take longer than the sum.
  if (x.inner == 1 && x.n < kShortRow) {
    return for_each_row(x, [&](const kernels::TensorKernels&, int64_t index) {
      out[index] = static_cast<float>(std::accumulate(row(x, index), row(x, index + 1), 0.0) / divisor);
    });
  }
  if (x.inner == 1) {
    return for_each_row(x, [&](const kernels::TensorKernels& k, int64_t index) {
      out[index] = static_cast<float>(k.sum(row(x, index), x.n) / divisor);
    });
  }
  for_each_column(x, false, [&](int64_t index, const Moments& found) {
    out[index] = static_cast<float>(found.sum / divisor);
  });
}

// Calls body(kernels, columns, outer, column) for each block of whole columns.
template <class Body>
void for_each_block(const Stack& x, const Body& body) {
  const kernels::TensorKernels& k = runtime::active_kernels().tensor;
  const int64_t across = pieces(x.inner, kColumns);
  split(x.outer * across, size(x), [&](int64_t first, int64_t end) {
    for (int64_t block = first; block < end; ++block) {
      const int64_t outer = block / across, column = block % across * kColumns;
      body(k,
           kernels::Columns{x.data + outer * x.outer_stride + column * kFloat, x.stride, x.n,
                            std::min(kColumns, x.inner - column)},
           outer, column);
    }
  });
}

// The minimum is minus the maximum of the negated values.
void find_extremes(const Stack& x, float sign, float* out) {
  if (x.inner == 1) {
    return for_each_row(x, [&](const kernels::TensorKernels& k, int64_t index) {
      out[index] = sign * k.maximum_of(row(x, index), x.n, sign);
    });
  }
  for_each_block(x, [&](const auto& k, const kernels::Columns& columns, int64_t outer, int64_t column) {
    float* found = out + outer * x.inner + column;
    k.column_maxima(columns, sign, found);
    for (int64_t i = 0; i < columns.count; ++i) found[i] *= sign;
  });
}

bool is_near(float a, float b) { return 16 * std::fabs(a - b) < std::fabs(a); }

// Of each group of `width` adjacent channels, in each image.
std::vector<Moments> measure_groups(const Stack& x, int64_t width) {
  std::vector<Moments> channels(x.outer * x.inner), groups(channels.size() / width);
  for_each_column(x, true, [&](int64_t index, const Moments& found) { channels[index] = found; });
  for (size_t group = 0; group < groups.size(); ++group) {
    for (int64_t i = 0; i < width; ++i) groups[group].merge(channels[group * width + i]);
  }
  return groups;
}

}  // namespace

void reduce(Reduction reduction, const Stack& x, float* out) {
  if (reduction == Reduction::mean) return add_up(x, static_cast<double>(x.n), out);
  if (reduction == Reduction::sum) return add_up(x, 1, out);
  if (x.outer * x.inner > 0) find_extremes(x, reduction == Reduction::maximum ? 1.0f : -1.0f, out);
}

void softmax(const Stack& x, byte* out, bool log) {
  if (size(x) == 0) return;
  if (x.inner == 1) {
    return for_each_row(x, [&](const kernels::TensorKernels& k, int64_t index) {
      k.softmax(row(x, index), reinterpret_cast<float*>(out) + index * x.n, x.n, log);
    });
  }
  for_each_block(x, [&](const auto& k, const kernels::Columns& columns, int64_t, int64_t) {
    k.column_softmax(columns, out + (columns.x - x.data), log);
  });
}

void layer_norm(const Stack& x, const float* scale, const float* bias, float* out, double epsilon) {
  if (size(x) == 0) return;
  for_each_row(x, [&](const kernels::TensorKernels& k, int64_t index) {
    const float* values = row(x, index);
    float* const target = out + index * x.n;
    if (const float first = values[0]; is_near(first, values[x.n / 2]) && is_near(first, values[x.n - 1])) {
      // Its mean may dwarf its spread, which would be lost in the rounding of that mean.
      std::transform(values, values + x.n, target, [first](float value) { return value - first; });
      values = target;
    }
    k.layer_norm(values, scale, bias, target, x.n, epsilon);
  });
}

void group_norm(const Stack& x, const float* scale, const float* bias, const Stack& out, int64_t groups,
                double epsilon, const Activation& activation) {
  if (size(x) == 0) return;
  const auto image = [](const Stack& s) {
    return Operand{s.data, DType::f32, {s.outer_stride, s.stride, kFloat}};
  };
  const auto per_channel = [&](std::vector<float>& values) {
    return Operand{reinterpret_cast<byte*>(values.data()), DType::f32, {x.inner * kFloat, 0, kFloat}};
  };
  const Sizes shape{x.outer, x.n, x.inner};
  const int64_t width = x.inner / groups;
  std::vector<Moments> found = measure_groups(x, width);
  std::vector<float> gains(x.outer * x.inner), shifts(gains.size());

  // A mean that dwarfs the spread would take its digits, so it is subtracted and the rest measured again.
  // Every other group subtracts zero, and keeps its bits.
  constexpr double kMostDeviations = 64;
  const auto gain_of = [&](const Moments& group) {
    return 1 / std::sqrt(group.squares / group.count + epsilon);
  };
  const Stack* source = &x;
  for (size_t group = 0; group < found.size(); ++group) {
    if (!(std::fabs(found[group].mean()) * gain_of(found[group]) > kMostDeviations)) continue;
    std::fill_n(&shifts[group * width], width, static_cast<float>(found[group].mean()));
    source = &out;
  }
  if (source != &x) {
    Elementwise(shape, {image(x), per_channel(shifts), image(out)}).apply(kernels::Formula::subtract, 0, {});
    found = measure_groups(out, width);
  }

  for (int64_t first = 0; first < x.outer * x.inner; first += width) {
    const Moments& group = found[first / width];
    const double gain = gain_of(group);
    for (int64_t i = first; i < first + width; ++i) {
      gains[i] = static_cast<float>(gain * scale[i % x.inner]);
      shifts[i] = static_cast<float>(bias[i % x.inner] - group.mean() * gains[i]);
    }
  }
  Elementwise(shape, {image(*source), per_channel(gains), per_channel(shifts), image(out)})
      .apply(kernels::Formula::affine, 0, activation);
}

}  // namespace uif::ops::tensor
