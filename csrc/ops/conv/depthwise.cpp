// Depthwise convolution and narrow groups, row by row. 8-bit data is summed in float32, which is exact for
// small kernels.
#include "ops/conv/window.h"
#include "runtime/threads.h"

namespace uif::ops {
namespace {

const kernels::FloatKernels& kernels_for(const Job& job) {
  return job.call.out.type == DType::f64 && job.engine.sum == DType::f64 ? job.table.f64 : job.table.f32;
}

// `first` is where the first output's first tap lies in the window, which may then end early too.
void convolve_rows(const Job& job, const Window& window, const Spatial& first, const byte* weights,
                   const Output& output, runtime::Scratch& scratch) {
  const Geometry& g = job.geometry;
  const View &in = window.view, &out = output.target(), &residual = output.residual();
  const int64_t kernel_rows = g.kernel[0] * g.kernel[1];
  // Two output rows share their inputs. With a stride they share little, and main memory prefers fewer
  // streams.
  const bool is_huge = job.call.x.bytes() > speed().huge_bytes;
  const bool pairs = (window.stride[1] == 1 || !is_huge) && g.kernel[0] == 1 && window.dilation[1] == 1 &&
                     window.stride[1] == window.stride[2] && window.stride[1] <= g.kernel[1];
  auto** input_rows =
      reinterpret_cast<const byte**>(scratch.take(static_cast<size_t>(2 * kernel_rows) * sizeof(byte*)));
  const bool far_input = in.strides == job.call.x.strides &&
                         in.shape[kChannel] == job.call.x.shape[kChannel] && is_far(job.call.x);
  kernels::Epilogue epilogue = output.epilogue();
  kernels::DepthwiseRows rows{input_rows,
                              false,
                              static_cast<int>(g.channels),
                              kernel_rows,
                              g.kernel[2],
                              window.stride[2],
                              window.dilation[2],
                              in.shape[kWidth],
                              in.strides[kWidth],
                              first[2],
                              out.shape[kWidth],
                              out.shape[kChannel],
                              weights,
                              nullptr,
                              out.strides[kWidth],
                              out.strides[kHeight],
                              residual.strides[kHeight],
                              &epilogue,
                              static_cast<float>(in.quantization.zero_point),
                              far_input};
  const auto depthwise = g.channels > 1     ? job.table.narrow_groups
                         : is_8bit(in.type) ? job.table.depthwise_bytes[in.type == DType::u8]
                                            : kernels_for(job).depthwise;
  for (int64_t n = 0; n < out.shape[kBatch]; ++n) {
    for (int64_t d = 0; d < out.shape[kDepth]; ++d) {
      for (int64_t h = 0; h < out.shape[kHeight]; h += 1 + rows.is_pair) {
        rows.is_pair = pairs && h + 1 < out.shape[kHeight];
        const auto row_of = [n](const View& view, int64_t z, int64_t y) {
          return view.data + n * view.strides[kBatch] + z * view.strides[kDepth] + y * view.strides[kHeight];
        };
        const byte** next = input_rows;
        for (int64_t i = 0; i < g.kernel[0]; ++i) {
          const int64_t z = first[0] + d * window.stride[0] + i * window.dilation[0];
          for (int64_t j = 0; j < g.kernel[1] + rows.is_pair * window.stride[1]; ++j) {
            const int64_t y = first[1] + h * window.stride[1] + j * window.dilation[1];
            *next++ = z >= 0 && z < in.shape[kDepth] && y >= 0 && y < in.shape[kHeight] ? row_of(in, z, y)
                                                                                        : nullptr;
          }
        }
        rows.out = row_of(out, d, h);
        if (epilogue.residual) epilogue.residual = row_of(residual, d, h);
        depthwise(rows);
      }
    }
  }
}

}  // namespace

void run_depthwise(const Job& job) {
  const Geometry& g = job.geometry;
  const LayerCall& call = job.call;
  const kernels::Engine& engine = kernels_for(job).engine;
  const Right weights = job.filters.group(job.filters.for_depthwise(job.table, engine), 0);
  // Skipping the padding is the same as multiplying it only while the weights are finite.
  const bool readable = call.x.type == engine.a ||
                        (is_8bit(call.x.type) && engine.a == DType::f32 && g.taps() <= 9 && g.channels == 1);
  const int64_t multiplier = quotient(g.filters, g.channels);
  const bool in_place = readable && call.x.has_dense_channels() && multiplier == 1 && job.filters.is_finite();

  // Channels-first data is staged a few channels at a time, so that boxes can be tall and overlap little.
  const bool channels_last = call.x.has_dense_channels() && call.out.has_dense_channels();
  Cuts columns = Cuts::of_at_most(g.groups * g.filters, kernels::kMaxLanes * multiplier,
                                  !channels_last ? 1
                                  : in_place     ? 2048
                                                 : 128);
  const int64_t pixel_bytes = columns.longest() * size_of(engine.a), budget = speed().depthwise_task_bytes;
  const int64_t pixel_work = round_up(columns.longest(), kernels::kMaxLanes) * g.taps() * g.channels;
  const int64_t most_pixels = quotient(kUncheckedWork, pixel_work);
  Boxes boxes(call.out.shape, [&](const Box& box) {
    return box.pixels() <= most_pixels &&
           ((in_place ? 0 : staged_pixels(g, box)) + box.pixels()) * pixel_bytes <= budget;
  });
  const int threads = job.threads();
  boxes.share_among(threads, 1, {channels_last ? 32.0 : 0.0, 4, 500}, columns);

  runtime::Scratch scratch;
  const Finish finish(job.table, job.terms, engine.sum, call.out.type, call.out.quantization, scratch);
  runtime::parallel_for(boxes.count() * columns.parts, threads, [&](int64_t task) {
    const int64_t lowest = take_digit(task, channels_last ? columns.parts : boxes.count());
    const Box box = boxes[channels_last ? task : lowest];
    const int64_t part = channels_last ? lowest : task;
    const int64_t channel = columns.begin(part), count = columns.size(part);
    const View x = call.x.slice(kChannel, quotient(channel, multiplier), quotient(count, multiplier));
    runtime::Scratch task_scratch;
    Window window{x.slice(kBatch, box.begin[kBatch], box.size[kBatch]), g.stride, g.dilation};
    Spatial first{};
    if (in_place) {
      for (int axis = 0; axis < 3; ++axis)
        first[axis] = box.begin[axis + 1] * g.stride[axis] - call.padding_before[axis];
    } else {
      window = stage_window(job, x, box, engine.a, multiplier, task_scratch);
    }
    const Output output(finish, box.of(call.out).slice(kChannel, channel, count),
                        box.of(call.residual).slice(kChannel, channel, count), channel, Output::kAnyPixels,
                        task_scratch);
    convolve_rows(job, window, first, weights.slice(channel, count).panels.data, output, task_scratch);
    output.deliver();
  });
}

void offer_depthwise(const Job& job, Methods& methods) {
  const Geometry& g = job.geometry;
  constexpr int64_t kExactTaps = (1 << 24) / (255 * 255), kMaxMultiplier = 64;
  const kernels::Engine& engine = kernels_for(job).engine;
  const bool is_narrow = job.table.narrow_groups && engine.sum == DType::f32 && g.groups > 1 &&
                         g.channels > 1 && g.filters == g.channels && engine.lanes % (2 * g.channels) == 0;
  if (!is_narrow && (!g.is_depthwise() || g.filters > kMaxMultiplier)) return;
  if (job.engine.sum == DType::i32 && g.taps() * g.channels > kExactTaps) return;
  const auto vectors = static_cast<double>(divide_up(g.groups * g.filters, engine.lanes));
  // With several filters a channel, each input that is read is staged once for each.
  double repeating = g.filters > g.channels ? static_cast<double>(g.groups * g.filters) : 0;
  for (int axis = 0; axis < 3; ++axis)
    repeating *= static_cast<double>(std::min(g.stride[axis], g.kernel[axis]));
  const double cycles = vectors * (static_cast<double>(g.taps() * g.channels) / 2 + 1) + repeating;
  methods.add({is_narrow ? "narrow_groups" : "depthwise", kDepthwise,
               cycles * static_cast<double>(job.sample_pixels())});
}

}  // namespace uif::ops
