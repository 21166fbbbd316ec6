// Loaders bring one slab of an operand, `Lines` lines by kSlabDepth elements, into LDS. `fetch` starts the
// 16-byte loads, which travel while the previous slab is multiplied. `stage` reads whatever is ragged or
// scattered, and writes to LDS. All that lies beyond the operand's depth is staged as zero.
#pragma once

#include "tile_ops.h"

namespace uif::hip {

template <class T>
constexpr int kSlabDepth = kLineChunks * kPerChunk<T>;
constexpr int kLinesPerPass = kGroupSize / kLineChunks;

// A strided matrix whose rows become the lines. Chunks run along whichever axis is contiguous.
template <class T, int Lines>
class MatrixLoader {
 public:
  UIF_DEVICE MatrixLoader(const View& view, const Tile& tile, u32 first_line, u32 lines, u32 depth)
      : origin_(static_cast<const T*>(view.data) + tile.batch_offset(view) + first_line * view.row_stride[3]),
        line_stride_(view.row_stride[3]),
        depth_stride_(view.column_stride),
        lines_(lines - first_line),
        depth_(depth),
        flip_(kIsInteger<T> ? per_lane(sign_flip<T>(view)) : 0) {}

  UIF_DEVICE void fetch(u32 slab_start) {
    UIF_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) held_[pass] = run(slab_start, pass).prefetch(flip_);
  }

  UIF_DEVICE void stage(u32 slab_start, Line* slab) const {
    UIF_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const Chunk chunk = run(slab_start, pass).complete(held_[pass], flip_) ^ flip_;
      Line* line = slab + line_of(pass);
      if (transposed()) {
        const auto elements = bit_cast<Vector<T, kPerChunk<T>>>(chunk);
        UIF_UNROLL
        for (int e = 0; e < kPerChunk<T>; ++e) reinterpret_cast<T*>(line[e])[depth_of(pass)] = elements[e];
      } else {
        (*line)[depth_of(pass) / kPerChunk<T>] = chunk;
      }
    }
  }

 private:
  static constexpr int kPasses = Lines / kLinesPerPass;

  UIF_DEVICE Run<T> run(u32 slab_start, int pass) const {
    const i32 line = line_of(pass), k = slab_start + depth_of(pass);
    const i32 lines_left = per_lane(lines_ - line), depth_left = depth_ - k;
    const i32 count = lines_left <= 0 || depth_left <= 0 ? 0 : transposed() ? lines_left : depth_left;
    return {origin_ + line * line_stride_ + k * depth_stride_, transposed() ? 1 : depth_stride_, count};
  }

  // Either way, four neighbouring lanes read 64 contiguous bytes.
  UIF_DEVICE bool transposed() const { return line_stride_ == 1 && depth_stride_ != 1; }
  static UIF_DEVICE u32 along() { return thread_index() % kLineChunks * kPerChunk<T>; }
  static UIF_DEVICE u32 across(int pass) { return thread_index() / kLineChunks + pass * kLinesPerPass; }
  UIF_DEVICE u32 line_of(int pass) const {
    return transposed() ? across(pass) / kSlabDepth<T> * kSlabDepth<T> + along() : across(pass);
  }
  UIF_DEVICE u32 depth_of(int pass) const { return transposed() ? across(pass) % kSlabDepth<T> : along(); }

  const T* origin_;
  i64 line_stride_, depth_stride_;
  i32 lines_, depth_;
  u32 flip_;
  Chunk held_[kPasses];
};

// A filter tap, which steps through the window in row-major order.
struct Tap {
  i32 at[3];

  UIF_DEVICE Tap() : at{} {}
  UIF_DEVICE Tap(const Window& window, u32 index) {
    const u32 width = window.taps[2], height = window.taps[1];
    at[2] = index % width;
    at[1] = index / width % height;
    at[0] = index / width / height;
  }

  UIF_DEVICE void advance(const Window& window) {
    const bool next_row = at[2] + 1 == window.taps[2], next_plane = next_row && at[1] + 1 == window.taps[1];
    at[2] = next_row ? 0 : at[2] + 1;
    at[1] = next_plane ? 0 : at[1] + next_row;
    at[0] += next_plane;
  }
};

// The part of the input that one output position sees.
template <class T>
class Patch {
 public:
  UIF_DEVICE void place(const Problem& problem, const Window& window, const View& input, const Tile& tile,
                        u32 row) {
    // A row past the end repeats the last one; its sums are never stored.
    const Position position = position_of(&problem, row < problem.rows ? row : problem.rows - 1);
    image_ =
        static_cast<const T*>(input.data) + tile.batch_offset(input) + position.image * input.row_stride[0];
    UIF_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      corner_[axis] = position.at[axis] * window.stride[axis] - window.padding[axis];
    }
  }

  // Sets `pixel` to the first channel under a tap, and says whether that is inside the input.
  UIF_DEVICE bool find(const Window& window, const View& input, const Tap& tap, const T*& pixel) const {
    bool inside = true;
    pixel = image_;
    UIF_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const u32 at = corner_[axis] + tap.at[axis] * window.dilation[axis];
      inside &= at < static_cast<u32>(window.input[axis]);
      pixel += at * input.row_stride[axis + 1];
    }
    return inside;
  }

 private:
  const T* image_;
  u32 corner_[3];  // wraps around inside the leading padding
};

// Deals kLinesPerPass positions of kLineChunks chunks to the work-group, so that neighbouring lanes read
// neighbouring memory: the chunks of a position for channels-last data, else successive positions.
struct Seat {
  u32 line, chunk;

  UIF_DEVICE explicit Seat(const View& input) {
    const bool channels_last = input.column_stride == 1;
    line = channels_last ? thread_index() / kLineChunks : thread_index() % kLinesPerPass;
    chunk = channels_last ? thread_index() % kLineChunks : thread_index() / kLinesPerPass;
  }
};

// Padding means the zero point: that, in every element of a word.
template <class T>
UIF_DEVICE u32 padding_word(const Epilogue& epilogue) {
  return kIsInteger<T> ? (epilogue.input_zero_point & 0xff) * 0x01010101u : 0;
}

// The rows of a convolution's unfolded input, made on the fly.
template <class T, int Lines>
class PatchLoader {
 public:
  UIF_DEVICE PatchLoader(const Problem& problem, const Window& window, const View& input, const Tile& tile,
                         const Epilogue& epilogue)
      : window_(window),
        input_(input),
        seat_(input),
        depth_(per_lane(problem.depth)),
        flip_(kIsInteger<T> ? per_lane(sign_flip<T>(input)) : 0),
        padding_(kIsInteger<T> ? per_lane(padding_word<T>(epilogue)) : 0) {
    UIF_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      patches_[pass].place(problem, window, input, tile, tile.row + seat_.line + pass * kLinesPerPass);
    }
  }

  UIF_DEVICE void fetch(u32 slab_start) {
    const u32 k = slab_start + seat_.chunk * kPerChunk<T>;
    channel_ = k % window_.channels;
    tap_ = Tap(window_, k / window_.channels);
    UIF_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const T* pixel;
      const bool inside = patches_[pass].find(window_, input_, tap_, pixel);
      held_[pass] = Run<T>{pixel + channel_, 1, inside && is_wide(k) ? kPerChunk<T> : 0}.prefetch(padding_);
    }
  }

  UIF_DEVICE void stage(u32 slab_start, Line* slab) const {
    const u32 k = slab_start + seat_.chunk * kPerChunk<T>;
    UIF_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const Chunk chunk = is_wide(k) ? held_[pass] : read_each(patches_[pass], k);
      slab[seat_.line + pass * kLinesPerPass][seat_.chunk] = chunk ^ flip_;
    }
  }

 private:
  static constexpr int kPasses = Lines / kLinesPerPass;

  UIF_DEVICE bool is_wide(u32 k) const {
    return input_.column_stride == 1 && k < depth_ && channel_ + kPerChunk<T> <= window_.channels;
  }

  UIF_DEVICE Chunk read_each(const Patch<T>& patch, u32 k) const {
    Tap tap = tap_;
    u32 channel = channel_;
    const T* pixel;
    bool inside = patch.find(window_, input_, tap, pixel);
    return gather(static_cast<const T*>(input_.data), [&](const T*& element, u32& fill) {
      const bool in_depth = k++ < depth_, present = in_depth && inside;
      element = pixel + channel * input_.column_stride;
      fill = in_depth ? padding_ : flip_;
      if (++channel == window_.channels) {
        channel = 0;
        tap.advance(window_);
        inside = patch.find(window_, input_, tap, pixel);
      }
      return present;
    });
  }

  const Window& window_;
  const View& input_;
  Seat seat_;
  u32 depth_, flip_, padding_;
  Tap tap_;  // with channel_, where the fetched chunk starts
  u32 channel_;
  Patch<T> patches_[kPasses];
  Chunk held_[kPasses];
};

}  // namespace uif::hip
