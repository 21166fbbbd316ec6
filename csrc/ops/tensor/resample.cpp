#include "ops/tensor/resample.h"

#include <cstring>
#include <utility>

#include "kernels/table.h"
#include "ops/tensor/split.h"
#include "runtime/registry.h"
#include "runtime/scratch.h"

namespace uif::ops::tensor {
namespace {

// Part of one row of the output.
struct Run {
  int64_t image, depth, height, first, end;

  byte* start(const View& out) const {
    return out.data + image * out.strides[kBatch] + depth * out.strides[kDepth] +
           height * out.strides[kHeight] + first * out.strides[kWidth];
  }
};

// Rows are cut into runs, so that buffers stay in cache and one long row can be shared among threads.
int64_t run_width(const View& out) {
  constexpr int64_t kRunElements = 8192;
  return std::clamp<int64_t>(kRunElements / out.shape[kChannel], 1, out.shape[kWidth]);
}

// make_body() gives each task its own body(run).
template <class MakeBody>
void for_each_run(const View& x, const View& out, const MakeBody& make_body) {
  if (out.size() == 0) return;
  const int64_t width = out.shape[kWidth], step = run_width(out), across = pieces(width, step);
  split(out.pixels() / width * across, x.size() + out.size(), [&](int64_t first, int64_t end) {
    auto body = make_body();
    for (int64_t index = first; index < end; ++index) {
      runtime::check_interrupt();  // Large windows take far longer than their elements suggest.
      const int64_t row = index / across, plane = row / out.shape[kHeight], column = index % across * step;
      body(Run{plane / out.shape[kDepth], plane % out.shape[kDepth], row % out.shape[kHeight], column,
               std::min(width, column + step)});
    }
  });
}

using Span = Pooling::Span;

class Pooler {
 public:
  Pooler(const kernels::KernelTable& table, const View& x, const View& out, const Pooling& pooling)
      : table_(table), x_(x), out_(out), pooling_(pooling) {}

  void operator()(const Run& run) {
    runtime::Scratch scratch;
    const int64_t channels = out_.shape[kChannel], pixels = run.end - run.first;
    const bool narrows = out_.type != DType::f32;
    kernels::Windows w{};
    w.x_stride = pooling_.strides[2] * x_.strides[kWidth];
    w.channels = channels;
    w.out_stride = narrows ? channels * kFloat : out_.strides[kWidth];
    byte* const target = narrows ? scratch.take(pixels * w.out_stride) : run.start(out_);

    const Span depth = span(0, run.depth), height = span(1, run.height);
    const int64_t corner = run.image * x_.strides[kBatch] + depth.first * x_.strides[kDepth] +
                           height.first * x_.strides[kHeight];
    for (int64_t column = run.first; column < run.end; column += w.pixels) {
      const Span width = span(2, column);
      w.pixels = width.taps == pooling_.kernel[2] ? std::min(run.end, end_of_whole_windows()) - column : 1;
      list_offsets({depth.taps, height.taps, width.taps});
      w.offsets = offsets_.data();
      w.taps = static_cast<int64_t>(offsets_.size());
      if (w.taps > kManyTaps) {
        runtime::check_interrupt();
        w.pixels = std::clamp<int64_t>(kUncheckedTaps / w.taps / channels, 1, w.pixels);
      }
      w.x = x_.data + (w.taps ? corner + width.first * x_.strides[kWidth] : 0);
      w.out = target + (column - run.first) * w.out_stride;
      w.shift = -static_cast<float>(w.taps * x_.quantization.zero_point);
      w.divisor =
          static_cast<float>(static_cast<double>(depth.counted) * static_cast<double>(height.counted) *
                             static_cast<double>(width.counted) / x_.quantization.scale);
      (pooling_.average ? table_.tensor.average
                        : table_.tensor.maximum)[static_cast<int>(x_.type)](joined(w));
    }
    if (narrows) {
      const kernels::Rows rows{target, w.out_stride, run.start(out_), out_.strides[kWidth], pixels, channels};
      table_.copy.from_float[static_cast<int>(out_.type)](rows, out_.quantization);
    }
  }

 private:
  static constexpr int64_t kManyTaps = 256, kUncheckedTaps = 1 << 21;

  // Pixels that adjoin on both sides are one wide pixel, which fills the vectors however few the channels.
  kernels::Windows joined(kernels::Windows w) const {
    if (w.x_stride == w.channels * size_of(x_.type) && w.out_stride == w.channels * kFloat)
      w.channels *= std::exchange(w.pixels, 1);
    return w;
  }

  Span span(int axis, int64_t position) const {
    return pooling_.span(axis, x_.shape[kDepth + axis], position);
  }

  int64_t end_of_whole_windows() const {
    const int64_t reach = (pooling_.kernel[2] - 1) * pooling_.dilations[2];
    return (x_.shape[kWidth] - 1 + pooling_.before[2] - reach) / pooling_.strides[2] + 1;
  }

  void list_offsets(const Spatial& taps) {
    if (taps == listed_) return;
    listed_ = taps;
    offsets_.clear();
    const auto offset = [&](int axis, int64_t tap) {
      return tap * pooling_.dilations[axis] * x_.strides[kDepth + axis];
    };
    for (int64_t d = 0; d < taps[0]; ++d) {
      for (int64_t h = 0; h < taps[1]; ++h) {
        for (int64_t w = 0; w < taps[2]; ++w) offsets_.push_back(offset(0, d) + offset(1, h) + offset(2, w));
      }
    }
  }

  const kernels::KernelTable& table_;
  const View &x_, &out_;
  const Pooling& pooling_;
  Spatial listed_{};
  std::vector<int64_t> offsets_;
};

// Blends the input rows that a run needs into one row, then resamples that along its width.
class Blender {
 public:
  Blender(kernels::Combine weighted_sum, const View& x, const View& out, const ResizeAxes& axes)
      : weighted_sum_(weighted_sum), x_(x), out_(out), axes_(axes) {}

  void operator()(const Run& run) {
    const auto& [depth, height, width] = axes_;
    const int64_t channels = x_.shape[kChannel], pixel = channels * kFloat;
    if (run.first != listed_) list_columns(run);
    runtime::Scratch scratch;
    byte* const blended = scratch.take(columns_ * pixel);

    offsets_.clear();
    weights_.clear();
    for (int64_t d = run.depth * depth.taps; d < (run.depth + 1) * depth.taps; ++d) {
      for (int64_t h = run.height * height.taps; h < (run.height + 1) * height.taps; ++h) {
        offsets_.push_back(depth.sources[d] * x_.strides[kDepth] + height.sources[h] * x_.strides[kHeight]);
        weights_.push_back(depth.weights[d] * height.weights[h]);
      }
    }
    const bool dense = x_.strides[kWidth] == pixel;
    const byte* corner = x_.data + run.image * x_.strides[kBatch] + lowest_ * x_.strides[kWidth];
    weighted_sum_({corner, x_.strides[kWidth], offsets_.data(), weights_.data(), 0, depth.taps * height.taps,
                   dense ? 1 : columns_, dense ? columns_ * channels : channels, blended, pixel, 0, 1});

    if (channels == 1) return blend_values(run, blended);
    weighted_sum_({blended, 0, column_offsets_.data(), &width.weights[run.first * width.taps], width.taps,
                   width.taps, run.end - run.first, channels, run.start(out_), out_.strides[kWidth], 0, 1});
  }

 private:
  // The same for every row.
  void list_columns(const Run& run) {
    const auto sources = axes_[2].sources.begin();
    column_offsets_.assign(sources + run.first * axes_[2].taps, sources + run.end * axes_[2].taps);
    const auto [lowest, highest] = std::minmax_element(column_offsets_.begin(), column_offsets_.end());
    listed_ = run.first, lowest_ = *lowest, columns_ = *highest - *lowest + 1;
    for (int64_t& offset : column_offsets_) offset = (offset - lowest_) * x_.shape[kChannel] * kFloat;
  }

  // The kernel would use one lane of each vector.
  void blend_values(const Run& run, const byte* row) const {
    const int64_t taps = axes_[2].taps, step = out_.strides[kWidth];
    const int64_t* sources = column_offsets_.data();
    const auto at = [row](int64_t offset) { return *reinterpret_cast<const float*>(row + offset); };
    const float* weights = &axes_[2].weights[run.first * taps];
    byte* target = run.start(out_);
    for (int64_t left = run.end - run.first; left > 0;
         --left, sources += taps, weights += taps, target += step) {
      float sum = at(sources[0]) * weights[0];
      if (taps == 2) {
        sum += at(sources[1]) * weights[1];
      } else {
        for (int64_t tap = 1; tap < taps; ++tap) sum += at(sources[tap]) * weights[tap];
      }
      *reinterpret_cast<float*>(target) = sum;
    }
  }

  kernels::Combine weighted_sum_;
  const View &x_, &out_;
  const ResizeAxes& axes_;
  int64_t listed_ = -1, lowest_ = 0, columns_ = 0;  // the run's first column, and those of the input it needs
  std::vector<int64_t> offsets_, column_offsets_;
  std::vector<float> weights_;
};

}  // namespace

Span Pooling::span(int axis, int64_t size, int64_t position) const {
  const int64_t dilation = dilations[axis], origin = position * strides[axis] - before[axis];
  const auto taps_before = [&](int64_t limit) {
    return std::min(kernel[axis], pieces(std::max<int64_t>(limit - origin, 0), dilation));
  };
  const int64_t skipped = taps_before(0), taps = taps_before(size) - skipped;
  return {taps ? origin + skipped * dilation : 0, taps,
          sums            ? 1
          : count_padding ? taps_before(size + after[axis])
                          : taps};
}

void pool(const View& x, const View& out, const Pooling& pooling) {
  const kernels::KernelTable& table = runtime::active_kernels();
  for_each_run(x, out, [&] { return Pooler(table, x, out, pooling); });
}

void resize_weighted(const View& x, const View& out, const ResizeAxes& axes) {
  const kernels::Combine weighted_sum = runtime::active_kernels().tensor.weighted_sum;
  for_each_run(x, out, [&] { return Blender(weighted_sum, x, out, axes); });
}

void resize_nearest(const View& x, const View& out, const ResizeAxes& axes) {
  const auto copy_run = [&](const Run& run) {
    const byte* row = x.data + run.image * x.strides[kBatch] +
                      axes[0].sources[run.depth] * x.strides[kDepth] +
                      axes[1].sources[run.height] * x.strides[kHeight];
    const auto copy_pixels = [row, run, target = run.start(out), sources = axes[2].sources.data(),
                              step = out.strides[kWidth], stride = x.strides[kWidth]](auto bytes) {
      for (int64_t column = run.first; column < run.end; ++column)
        std::memcpy(target + (column - run.first) * step, row + sources[column] * stride, bytes);
    };
    const auto bytes = static_cast<size_t>(x.shape[kChannel] * size_of(x.type));
    if (bytes == 4) return copy_pixels(std::integral_constant<size_t, 4>());
    if (bytes == 12) return copy_pixels(std::integral_constant<size_t, 12>());
    copy_pixels(bytes);
  };
  for_each_run(x, out, [&] { return copy_run; });
}

}  // namespace uif::ops::tensor
