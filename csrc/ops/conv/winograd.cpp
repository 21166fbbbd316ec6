// Winograd convolution: a few tiles at a time are transformed, multiplied plane by plane and transformed
// back, all in the cache. Height and width are transformed; a third axis adds taps, which share the
// transformed input. With dilation, the pixels that are so far apart make an image of their own.
#include <cstring>

#include "ops/conv/job.h"
#include "ops/conv/winograd_weights.h"
#include "ops/copy.h"
#include "runtime/threads.h"

namespace uif::ops {
namespace {

using kernels::WinogradKernels;

constexpr int64_t kFloat = size_of(DType::f32);
constexpr int64_t kMaxScratch = 12 << 20;

double sample_size(const View& image) { return static_cast<double>(image.slice(kBatch, 0, 1).size()); }

// Some slices of the output, and in each the same consecutive tiles, counted through the batch.
struct Block {
  int64_t depth, depths, tile, tiles;
};

// Tiles side by side in one row; the first is the block's `index`-th. With dilation, `y` and `x` count only
// the outputs at this `offset` within each dilation.
struct TileRun {
  int64_t batch, y, x, tiles, index;
  std::array<int64_t, 2> offset;
};

class Winograd {
 public:
  Winograd(const Job& job, const WinogradKernels& form)
      : job_(job),
        g_(job.geometry),
        engine_(job.table.f32.engine),
        form_(form),
        layout_(g_, form, best_panel_width(engine_, g_.filters)),
        offsets_{std::clamp<int64_t>(job.call.out.shape[kHeight], 1, g_.dilation[1]),
                 std::clamp<int64_t>(job.call.out.shape[kWidth], 1, g_.dilation[2])},
        tiles_down_(divide_up(job.call.out.shape[kHeight], form.height.outputs * g_.dilation[1])),
        tiles_across_(divide_up(job.call.out.shape[kWidth], form.width.outputs * g_.dilation[2])),
        piece_bytes_(g_.channels * kFloat),
        in_tile_bytes_(spread_stride(
            round_up((layout_.pieces() - 1) * g_.channels + round_up(g_.channels, engine_.lanes),
                     engine_.lanes) *
            kFloat)),
        out_tile_bytes_(layout_.block_panels * layout_.panel_width * kFloat) {}

  int64_t sample_tiles() const { return tiles_down_ * offsets_[0] * offsets_[1] * tiles_across_; }
  int64_t tiles() const { return job_.call.out.shape[kBatch] * sample_tiles(); }
  double weight_bytes() const {
    return static_cast<double>(g_.groups) * static_cast<double>(layout_.group_bytes());
  }
  // The scratch memory for one tile of one slice.
  int64_t least_bytes() const { return layout_.planes * (g_.kernel[0] * in_tile_bytes_ + out_tile_bytes_); }

  double cycles(double samples) const {
    const double rows = samples * static_cast<double>(sample_tiles() * job_.call.out.shape[kDepth]);
    const double planes = static_cast<double>(g_.groups * layout_.planes);
    const int64_t mean_depth = layout_.bytes_a_panel / (layout_.planes * layout_.panel_width * kFloat);
    const double products = product_cycles(engine_, rows, mean_depth, g_.filters, planes);
    const bool straddles = layout_.pieces() > 1 && g_.channels % engine_.lanes != 0;
    const auto inputs =
        static_cast<double>(g_.stride[0] * layout_.pieces() * divide_up(g_.channels, engine_.lanes));
    const double vectors = inputs * (straddles ? kOrder.straddling.on(engine_) : 1) +
                           static_cast<double>(divide_up(g_.filters, engine_.lanes));
    const double transforms =
        rows * planes * (vectors * kOrder.cycles_a_vector.on(engine_) + kOrder.cycles_a_plane);
    const auto places = static_cast<double>(layout_.places(form_.height.taps, form_.width.taps));
    const double preparing = weight_bytes() * (kOrder.cycles_a_weight_byte + places / (7 * engine_.lanes)) +
                             kOrder.cycles_to_prepare;
    // Dilation breaks up the rows that a channels-first image is transposed by.
    const double gathering =
        job_.call.channels_first && g_.dilation[2] > 1
            ? samples * kOrder.cycles_a_gathered * (sample_size(job_.call.x) + sample_size(job_.call.out))
            : 0;
    return products + transforms + gathering + (job_.single_use ? preparing : 0);
  }

  void run() const {
    const SpeedTuning& tuning = speed();
    const int64_t depths = job_.call.out.shape[kDepth], halo = g_.kernel[0] - 1;
    const int64_t tile_rows = engine_.tile_rows[quotient(layout_.panel_width, engine_.lanes)];
    // Weights that do not stay in the cache need enough rows to pay for fetching them, even if those do not
    // fit in it.
    const int64_t row_bytes = layout_.planes * (in_tile_bytes_ + out_tile_bytes_);
    const bool is_thin = g_.kernel[0] > 1 || layout_.planes <= 6;
    const int64_t fewest =
        (is_thin ? tuning.fewest_thin_winograd_tiles : tuning.fewest_winograd_tiles) * tile_rows;
    const int64_t rows = std::min(std::clamp<int64_t>(quotient(tuning.winograd_task_bytes, row_bytes), fewest,
                                                      tuning.most_winograd_rows),
                                  std::max<int64_t>(quotient(kMaxScratch, least_bytes()), 1));
    const Cuts slices = Cuts::of_at_most(
        depths, 1,
        halo > 0 || tiles() < rows ? std::max<int64_t>(quotient(rows, std::min<int64_t>(tiles(), 3)), 1) : 1);
    const int64_t block_tiles = std::max<int64_t>(quotient(rows, slices.longest()), 1);
    Cuts tile_cuts = Cuts::of_at_most(
        tiles(), block_tiles >= tile_rows && slices.longest() == 1 ? tile_rows : 1, block_tiles);
    Cuts columns{g_.filters, layout_.block_panels * layout_.panel_width, 1};
    const int threads = job_.threads();
    const double fetching = layout_.group_bytes() <= tuning.cached_weight_bytes ? 0.5 : 4;
    share_among(threads, g_.groups * slices.parts, {20, fetching / static_cast<double>(slices.longest()), 50},
                tile_cuts, columns);

    const byte* weights = job_.filters.for_winograd(job_.table, form_).buffer.data();
    runtime::Scratch scratch;
    const Finish finish(job_.table, job_.terms, DType::f32, job_.call.out.type, job_.call.out.quantization,
                        scratch);
    runtime::parallel_for(
        tile_cuts.parts * slices.parts * g_.groups * columns.parts, threads, [&](int64_t task) {
          const int64_t part = take_digit(task, columns.parts), group = take_digit(task, g_.groups),
                        slice = take_digit(task, slices.parts);
          const Block block{slices.begin(slice), slices.size(slice), tile_cuts.begin(task),
                            tile_cuts.size(task)};
          run_block(block, group, columns.begin(part), columns.begin(part + 1),
                    weights + group * layout_.group_bytes(), finish);
        });
  }

 private:
  struct Planes {
    byte* data;
    int64_t stride;
  };

  int64_t input_slices(const Block& block) const { return (block.depths - 1) * g_.stride[0] + g_.kernel[0]; }

  static Planes take_planes(int64_t planes, int64_t bytes, runtime::Scratch& scratch) {
    // An odd number of cache lines apart, the planes all fall in different sets.
    const int64_t stride = round_up(bytes, kCacheLine) | kCacheLine;
    return {scratch.take(static_cast<size_t>(planes * stride)), stride};
  }

  template <class Body>
  void for_each_run(const Block& block, Body body) const {
    int64_t row = block.tile, across = take_digit(row, tiles_across_);
    for (int64_t index = 0; index < block.tiles; across = 0, ++row) {
      const int64_t count = std::min(tiles_across_ - across, block.tiles - index);
      int64_t rest = row;
      const int64_t right = take_digit(rest, offsets_[1]), down = take_digit(rest, offsets_[0]);
      const int64_t band = take_digit(rest, tiles_down_);
      body(TileRun{
          rest, band * form_.height.outputs, across * form_.width.outputs, count, index, {down, right}});
      index += count;
    }
  }

  void run_block(const Block& block, int64_t group, int64_t first_filter, int64_t end_filter,
                 const byte* weights, const Finish& finish) const {
    const int64_t slice_bytes = block.tiles * in_tile_bytes_, rows = block.depths * block.tiles;
    runtime::Scratch scratch;
    const int64_t block_filters = out_tile_bytes_ / kFloat, in_bytes = input_slices(block) * slice_bytes;
    Planes in, out;
    if (end_filter - first_filter <= block_filters) {
      // Each plane's products overwrite the plane before, which is used up and still in the cache.
      out = take_planes(layout_.planes + 1, std::max(in_bytes, rows * out_tile_bytes_), scratch);
      in = {out.data + out.stride, out.stride};
    } else {
      in = take_planes(layout_.planes, in_bytes, scratch);
      out = take_planes(layout_.planes, rows * out_tile_bytes_, scratch);
    }
    transform_input(block, group, in);

    for (int64_t filter = first_filter; filter < end_filter; filter += block_filters) {
      const int64_t filters = std::min(block_filters, end_filter - filter);
      multiply_planes(block, in, weights + quotient(filter, layout_.panel_width) * layout_.bytes_a_panel,
                      filters, out);
      for (int64_t d = 0; d < block.depths; ++d) {
        for_each_run(block, [&](const TileRun& run) {
          byte* planes = out.data + (d * block.tiles + run.index) * out_tile_bytes_;
          transform_output(run, block.depth + d, group, filter, filters, {planes, out.stride}, finish);
        });
      }
    }
  }

  void transform_input(const Block& block, int64_t group, const Planes& planes) const {
    const View x = job_.call.x.slice(kChannel, group * g_.channels, g_.channels);
    const int64_t slice_bytes = block.tiles * in_tile_bytes_;
    for (int64_t d = 0; d < input_slices(block); ++d) {
      const int64_t z = block.depth * g_.stride[0] + d - job_.call.padding_before[0];
      byte* const slice = planes.data + d * slice_bytes;
      if (z < 0 || z >= x.shape[kDepth]) {
        for (int64_t p = 0; p < layout_.planes; ++p)
          std::memset(slice + p * planes.stride, 0, static_cast<size_t>(slice_bytes));
        continue;
      }
      for_each_run(block, [&](const TileRun& run) {
        transform_run(x.slice(kBatch, run.batch, 1).slice(kDepth, z, 1), run,
                      {slice + run.index * in_tile_bytes_, planes.stride});
      });
    }
  }

  void transform_run(View image, const TileRun& run, const Planes& planes) const {
    const Pieces &down = layout_.down, &across = layout_.across;
    // Narrows the image to the pixels that these outputs read, and returns where output 0's first tap is.
    const auto sieve = [&](int axis) {
      const int64_t step = g_.dilation[axis - 1],
                    start = run.offset[axis - kHeight] - job_.call.padding_before[axis - 1];
      if (step == 1) return start;
      const int64_t first = (start % step + step) % step;
      image = image.sieved(axis, first, step);
      return (start - first) / step;
    };
    int64_t top = run.y * down.stride + sieve(kHeight);
    int64_t left = run.x * across.stride + sieve(kWidth);
    int64_t channels = g_.channels;
    runtime::Scratch scratch;
    const bool is_staged =
        image.type != DType::f32 || !image.has_dense_channels() || channels < engine_.lanes;
    if (is_staged) {
      const auto crop = [&](int axis, int64_t& first, const Pieces& pieces, int64_t outputs) {
        const int64_t size =
            pieces.first_tap(pieces.count - 1) + (outputs + pieces.taps - 2) * pieces.stride + 1;
        const int64_t begin = std::clamp<int64_t>(first, 0, image.shape[axis]);
        image = image.slice(axis, begin, std::clamp<int64_t>(first + size, 0, image.shape[axis]) - begin);
        first -= begin;
      };
      crop(kHeight, top, down, form_.height.outputs);
      crop(kWidth, left, across, run.tiles * form_.width.outputs);
      image.quantization.scale = 1;
      // Our own copy can be read in whole vectors. The extra lanes land where the next piece overwrites them.
      const int64_t bytes = image.size() * kFloat;
      const View staged =
          dense_view(scratch.take(static_cast<size_t>(bytes + kCacheLine)), DType::f32, image.shape);
      std::memset(staged.data + bytes, 0, kCacheLine);
      copy(job_.table, image, staged);
      image = staged;
      channels = round_up(channels, engine_.lanes);
    }
    // How many steps from `first` come before `bound`.
    const auto steps_before = [](int64_t bound, int64_t first, int64_t stride) {
      return bound <= first ? 0 : stride == 1 ? bound - first : divide_up(bound - first, stride);
    };
    byte* piece = planes.data;
    for (int64_t i = 0; i < down.count; ++i) {
      for (int64_t j = 0; j < across.count; ++j, piece += piece_bytes_) {
        const int64_t y = top + down.first_tap(i), x = left + across.first_tap(j);
        form_.to_planes(
            {run.tiles, channels, image.data + (y * image.strides[kHeight] + x * image.strides[kWidth]),
             image.strides[kHeight] * down.stride, image.strides[kWidth] * across.stride,
             steps_before(0, y, down.stride), steps_before(image.shape[kHeight], y, down.stride),
             steps_before(0, x, across.stride), steps_before(image.shape[kWidth], x, across.stride), piece,
             planes.stride, in_tile_bytes_, !is_staged && is_far(job_.call.x)});
      }
    }
  }

  // A block's weights lie in the order of use, so whatever follows is what to prefetch.
  void multiply_planes(const Block& block, const Planes& in, const byte* weights, int64_t filters,
                       const Planes& out) const {
    const int64_t panels = divide_up(filters, layout_.panel_width);
    const int64_t padded = round_up(filters, engine_.lanes);
    const bool prefetch = layout_.group_bytes() > speed().cached_weight_bytes;
    runtime::Scratch scratch;
    auto* tap_offsets = reinterpret_cast<int64_t*>(
        scratch.take(static_cast<size_t>(g_.kernel[0] * layout_.down.count) * sizeof(int64_t)));
    kernels::Strip strip{};
    strip.rows = block.depths * block.tiles;
    strip.a_stride = in_tile_bytes_;
    if (g_.stride[0] > 1) {
      auto* offsets =
          reinterpret_cast<int64_t*>(scratch.take(static_cast<size_t>(strip.rows) * sizeof(int64_t)));
      for (int64_t i = 0; i < strip.rows; ++i)
        offsets[i] = (i + i / block.tiles * block.tiles * (g_.stride[0] - 1)) * in_tile_bytes_;
      strip.row_offsets = offsets;
    }
    strip.a_repeat_stride = in.stride;
    strip.tap_offsets = tap_offsets;
    strip.b = weights;
    strip.b_stride = layout_.panel_width * kFloat;
    strip.panel_vectors = static_cast<int>(quotient(layout_.panel_width, engine_.lanes));
    strip.c_stride = out_tile_bytes_;
    strip.c_repeat_stride = out.stride;

    for (int r = 0; r < layout_.run_count; ++r) {
      const PlaneRun& run = layout_.runs[r];
      const int64_t taps_down = run.pieces_across == layout_.across.count ? 1 : run.pieces_down;
      strip.taps = 0;
      for (int64_t d = 0; d < g_.kernel[0]; ++d) {
        for (int64_t i = 0; i < taps_down; ++i) {
          tap_offsets[strip.taps++] =
              d * block.tiles * in_tile_bytes_ + i * layout_.across.count * piece_bytes_;
        }
      }
      strip.steps = quotient(run.pieces_down, taps_down) * run.pieces_across * g_.channels;
      strip.panel_stride = run.panel_bytes;
      // One call takes all the planes if each is small, else a few panels of one.
      const int64_t at_once =
          std::clamp<int64_t>(quotient(speed().winograd_call_bytes, run.panel_bytes), 1, panels);
      strip.repeats = at_once == panels ? run.planes : 1;
      for (int64_t plane = run.first; plane < run.first + run.planes; plane += strip.repeats) {
        strip.a = in.data + plane * in.stride;
        for (int64_t panel = 0; panel < panels; panel += at_once) {
          if (prefetch) runtime::check_interrupt();  // Smaller weights make a short task.
          const int64_t first = panel * layout_.panel_width;
          strip.columns = std::min(at_once * layout_.panel_width, padded - first);
          strip.b_repeat_stride = std::min(at_once, panels - panel) * run.panel_bytes;
          strip.c = out.data + plane * out.stride + first * kFloat;
          strip.next_b = prefetch ? strip.b + strip.b_repeat_stride : nullptr;
          engine_.multiply(strip);
          strip.b += strip.repeats * strip.b_repeat_stride;
        }
      }
    }
  }

  void transform_output(const TileRun& run, int64_t z, int64_t group, int64_t filter, int64_t filters,
                        const Planes& planes, const Finish& finish) const {
    const LayerCall& call = job_.call;
    const int64_t step = form_.width.outputs, channel = group * g_.filters + filter;
    const auto sieve = [&](const View& view) {
      return view.slice(kChannel, channel, filters)
          .sieved(kHeight, run.offset[0], g_.dilation[1])
          .sieved(kWidth, run.offset[1], g_.dilation[2]);
    };
    const View all = sieve(call.out);
    const Box box{{run.batch, z, run.y, run.x},
                  {1, 1, std::min<int64_t>(form_.height.outputs, all.shape[kHeight] - run.y),
                   std::min(run.tiles * step, all.shape[kWidth] - run.x)}};
    if (box.size[kHeight] <= 0 || box.size[kWidth] <= 0) return;
    const int64_t count = divide_up(box.size[kWidth], step);
    const View out = box.of(all);
    runtime::Scratch scratch;
    const Output output(finish, out, box.of(sieve(call.residual)), channel, Output::kResidualKept, scratch);
    const View& target = output.target();
    // Returns whether those tiles came out sound.
    const auto transform = [&](int64_t first, int64_t tiles) {
      kernels::Epilogue epilogue = output.epilogue();
      if (epilogue.residual) epilogue.residual += first * step * epilogue.residual_stride;
      return form_.to_pixels({tiles, filters, target.data + first * step * target.strides[kWidth],
                              target.strides[kHeight], target.strides[kWidth], 0, box.size[kHeight], 0,
                              box.size[kWidth] - first * step, planes.data + first * out_tile_bytes_,
                              planes.stride, out_tile_bytes_, target.data == out.data && is_far(call.out)},
                             epilogue, output.residual().strides[kHeight]);
    };
    if (transform(0, count)) return output.deliver();

    // The transforms spread a NaN, an infinity or a huge value's rounding error over a whole tile. The direct
    // sum keeps each where it belongs.
    bool* sound = reinterpret_cast<bool*>(scratch.take(static_cast<size_t>(count)));
    for (int64_t t = 0; t < count; ++t) sound[t] = transform(t, 1);
    output.deliver();
    for (int64_t t = 0, end; t < count; t = end + 1) {
      end = std::find(sound + t, sound + count, true) - sound;
      if (end == t) continue;
      const int64_t width = std::min(end * step, box.size[kWidth]) - t * step;
      const Box tile{{0, 0, 0, t * step}, {1, 1, box.size[kHeight], width}};
      sum_directly(run, z, tile, group, filter, out, output.residual(), finish);
    }
  }

  // `tile` is a part of `out` and `residual`, which are the run's.
  void sum_directly(const TileRun& run, int64_t z, const Box& tile, int64_t group, int64_t filter,
                    const View& out, const View& residual, const Finish& finish) const {
    // The direct algorithm takes neighbouring outputs.
    const int64_t height = g_.dilation[1] > 1 ? 1 : tile.size[kHeight],
                  width = g_.dilation[2] > 1 ? 1 : tile.size[kWidth];
    for (int64_t y = 0; y < tile.size[kHeight]; y += height) {
      for (int64_t x = tile.begin[kWidth]; x < tile.begin[kWidth] + tile.size[kWidth]; x += width) {
        runtime::check_interrupt();
        const Box part{{0, 0, y, x}, {1, 1, height, width}};
        const Box place{{run.batch, z, (run.y + y) * g_.dilation[1] + run.offset[0],
                         (run.x + x) * g_.dilation[2] + run.offset[1]},
                        part.size};
        convolve_box(job_, engine_, finish, place, group, filter, part.of(out), part.of(residual));
      }
    }
  }

  const Job& job_;
  const Geometry& g_;
  const kernels::Engine& engine_;
  const WinogradKernels& form_;
  const WinogradLayout layout_;
  const std::array<int64_t, 2> offsets_;
  const int64_t tiles_down_, tiles_across_;
  const int64_t piece_bytes_, in_tile_bytes_, out_tile_bytes_;
};

}  // namespace

void run_winograd(const Job& job, const WinogradKernels& form) { Winograd(job, form).run(); }

const char* winograd_obstacle(const Job& job) {
  const Geometry& g = job.geometry;
  if (g.kernel[2] <= g.stride[2]) return "a kernel that is longer than the stride on the last axis";

  if (g.stride[0] > g.kernel[0] || g.stride[1] > g.kernel[1])
    return "a stride that is no longer than the kernel";
  if (g.dilation[0] > 1) return "dilation 1 on the depth";
  for (int axis = 1; axis < 3; ++axis) {
    if (g.dilation[axis] > 1 && g.stride[axis] > 1) return "stride 1 on a dilated axis";
  }
  if (g.is_depthwise() || g.channels == 0) return "more than one input channel a group";
  if (job.engine.sum != DType::f32) return "float32, float16 or bfloat16 data";
  return nullptr;
}

void offer_winograd(const Job& job, bool insisted, Methods& methods) {
  const Geometry& g = job.geometry;
  if (winograd_obstacle(job)) return;
  // With fewer, the transforms cost more than the products that they save.
  if (!insisted && g.channels * g.stride[1] * g.stride[2] < (g.filters < 8 ? 16 : 8)) return;
  for (const WinogradKernels& form : job.table.winograd) {
    if (form.height.taps > divide_up(g.kernel[1], g.stride[1]) ||
        form.width.taps > divide_up(g.kernel[2], g.stride[2]))
      continue;
    const Winograd winograd(job, form);
    // Transformed weights are large, and whoever stores weights in a narrow type wants them small.
    const bool bloats = winograd.weight_bytes() > (job.filters.type() == DType::f32 ? 128 << 20 : 1 << 20);
    if (!insisted && (bloats || winograd.least_bytes() > kMaxScratch)) continue;
    methods.add({"winograd", kWinograd + static_cast<int>(&form - job.table.winograd),
                 job.price([&](double samples) { return winograd.cycles(samples); })});
  }
}

}  // namespace uif::ops
