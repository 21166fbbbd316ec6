#include "ops/fourier.h"

#include "program/indices.h"
#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

void check_signal(const Tensor& x) {
  if (x.type != Type::f64) require_type(x, Type::f32);
  if (x.rank() < 2 || (x.shape.back() != 1 && x.shape.back() != 2))
    fail({"the last axis must hold a real value or a complex pair, and follow the signal's; the shape is ",
          x.shape});
}

// Of (outer, inner, samples, parts).
ops::View signals(const Tensor& x) {
  ops::View view{x.data(), facts(x.type).dtype, {1}};
  std::copy_n(x.shape.begin(), 4, view.shape.begin() + 1);
  std::copy_n(x.strides.begin(), 4, view.strides.begin() + 1);
  return view;
}

void launch(Run& run, const ops::Fourier& call, Type type) {
  constexpr int64_t kWorkingValues = 24;  // for each sample, at most
  run.check_size(type, {call.length, kWorkingValues});
  run.launch("fft", [&] { ops::transform(call); });
}

// Inputs: x, the length and the axis.
const Kind kDft("dft", [](const Parameter& p) -> Work {
  return [inverse = p["inverse"].flag(), one_sided = p["onesided"].flag()](Run& run) {
    const Tensor& x = run.input(0);
    check_signal(x);
    const int axis = axis_index(run.optional(2) ? read_integer(run.input(2), "axis") : -2, x.rank());
    if (axis == x.rank() - 1)
      fail({"axis ", axis, " holds the real and imaginary parts: name one before it"});
    if (one_sided && x.shape.back() != (inverse ? 2 : 1))
      fail({"a one-sided transform needs ", inverse ? "complex input when it is inverse" : "real input"});
    const bool is_half = inverse && one_sided;
    const int64_t length = run.optional(1) ? read_integer(run.input(1), "dft_length")
                           : is_half       ? 2 * (x.shape[axis] - 1)
                                           : x.shape[axis];
    if (length < 1) fail({"the length must be at least 1, not ", length});
    Sizes shape = x.shape;
    shape[axis] = one_sided && !inverse ? length / 2 + 1 : length;
    shape.back() = is_half ? 1 : 2;
    Tensor out = run.allocate(Role::dense_result, x.type, shape);
    if (out.size() == 0) return run.give(std::move(out));
    const auto by_signal = [&](const Tensor& all) {
      const Sizes& sizes = all.shape;
      return reshape(run, all,
                     {product_of(sizes.part(0, axis)), sizes[axis],
                      product_of(sizes.part(axis + 1, all.rank() - 1)), sizes.back()})
          .transposed({0, 2, 1, 3});
    };
    const Tensor source = by_signal(x);
    launch(run, {signals(source), signals(by_signal(out)), length, inverse, is_half}, x.type);
    run.give(std::move(out));
  };
});

// Inputs: the signal, the step from frame to frame, the window and the frames' length.
const Kind kStft("stft", [](const Parameter& p) -> Work {
  return [one_sided = p["onesided"].flag()](Run& run) {
    const Tensor &given = run.input(0), *window = run.optional(2);
    // PyTorch's exporter leaves out a real signal's last axis.
    const Tensor x = given.rank() == 2 ? reshape(run, given, given.shape + Sizes{1}) : given;
    check_signal(x);
    if (x.rank() != 3) fail({"the signal must be (batch, samples, 1 or 2), not ", x.shape});
    if (one_sided && x.shape[2] == 2) fail({"a one-sided transform needs real input: set onesided=0"});
    const int64_t step = read_integer(run.input(1), "frame_step"), samples = x.shape[1];
    const int64_t length = run.optional(3) ? read_integer(run.input(3), "frame_length")
                           : window        ? window->size()
                                           : samples;
    if (step < 1) fail({"frame_step must be at least 1, not ", step});
    if (length < 1 || length > samples)
      fail({"a frame of ", length, " samples does not fit a signal of ", samples});
    if (window) require_same_type(x, *window);
    if (window && window->shape != Sizes{length})
      fail({"a window of shape ", window->shape, " does not fit frames of ", length, " samples"});

    const int64_t count = (samples - length) / step + 1;
    Tensor frames = x;
    frames.shape = {x.shape[0], count, length, x.shape[2]};
    frames.strides = {x.strides[0], count > 1 ? step * x.strides[1] : 0, x.strides[1], x.strides[2]};
    const Tensor factors = window ? contiguous(run, *window) : Tensor();
    Tensor out =
        run.allocate(Role::dense_result, x.type, {x.shape[0], count, one_sided ? length / 2 + 1 : length, 2});
    // PyTorch exports atan2 as atan(imaginary / real), which is NaN where both parts are zero, and -pi for
    // pi where the imaginary one is. Such models count on rounding errors to spare them that.
    launch(run, {signals(frames), signals(out), length, false, false, factors.data(), true}, x.type);
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
