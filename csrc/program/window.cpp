#include "program/window.h"

namespace uif::program {
namespace {

constexpr int64_t kLargestStep = INT32_MAX;
constexpr double kLargestSize = 0x1p39;  // See ops/layer.h.

void fill(ops::Spatial& to, const Sizes& values, int rank, int64_t lowest) {
  const auto is_valid = [&](int64_t value) { return value >= lowest && value <= kLargestStep; };
  if ((!values.empty() && values.size() != rank) || !std::all_of(values.begin(), values.end(), is_valid))
    fail({values, " must be ", rank, " numbers from ", lowest, " to ", kLargestStep});
  std::copy_backward(values.begin(), values.end(), to.end());
}

int64_t checked_product(int64_t a, int64_t b) {
  if (static_cast<double>(a) * static_cast<double>(b) >= kLargestSize)
    fail({"a window or a stride that spans ", a, " times ", b, " cells is too large"});
  return a * b;
}

int64_t span(const Sweep& sweep, int axis) { return (sweep.kernel[axis] - 1) * sweep.dilations[axis] + 1; }

}  // namespace

Window::Window(const Parameter& window)
    : kernel_(window["kernel"].integers()),
      strides_(window["strides"].integers()),
      dilations_(window["dilations"].integers()) {
  const Parameter& padding = window["padding"];
  if (padding.find<std::string>()) {
    padding_ = padding.choice({"same", "same_lower"}) == 0 ? Padding::same : Padding::same_lower;
  } else if (padding) {
    for (const Parameter& pair : padding.items()) {
      before_.push_back(pair.items().at(0).integer());
      after_.push_back(pair.items().at(1).integer());
    }
  }
}

Sweep Window::shape(const Sizes& kernel) const {
  const int rank = kernel.size();
  if (rank < 1 || rank > 3) fail({"a kernel of shape ", kernel, " is not 1-D, 2-D or 3-D"});
  Sweep sweep;
  fill(sweep.kernel, kernel, rank, 1);
  fill(sweep.strides, strides_, rank, 1);
  fill(sweep.dilations, dilations_, rank, 1);
  for (int axis = 0; axis < 3; ++axis) checked_product(sweep.kernel[axis], sweep.dilations[axis]);
  return sweep;
}

Sweep Window::padded(const Sizes& kernel, const Sizes& image) const {
  Sweep sweep = shape(kernel);
  const int rank = kernel.size();
  if (image.size() != rank + 2) fail({"a ", rank, "-D kernel needs an input of ", rank + 2, " dimensions"});
  fill(sweep.before, before_, rank, 0);
  fill(sweep.after, after_, rank, 0);
  return sweep;
}

Sweep Window::sweep(const Sizes& kernel, const Sizes& image, bool ceil_mode) const {
  Sweep sweep = padded(kernel, image);
  for (int axis = 3 - kernel.size(); axis < 3; ++axis) {
    const int64_t size = image[image.size() - 3 + axis], stride = sweep.strides[axis];
    int64_t &before = sweep.before[axis], &after = sweep.after[axis];
    if (padding_ != Padding::given) {
      const int64_t total = std::max<int64_t>(span(sweep, axis) - 1 - (size + stride - 1) % stride, 0);
      before = (total + (padding_ == Padding::same_lower)) / 2;
      after = total - before;
    }
    const int64_t room = size + before + after - span(sweep, axis);
    int64_t count = room < 0 ? 0 : stride == 1 ? room + 1 : room / stride + 1;
    // Rounding up adds a window only if it starts before the padding at the end.
    if (ceil_mode && padding_ == Padding::given && room > -stride)
      count = std::min((room + stride - 1) / stride + 1, ops::divide_up(size + before, stride));
    if (count < 1) fail({"the kernel, which spans ", span(sweep, axis), ", is larger than the padded input"});
    sweep.output.push_back(checked_product(count, 1));
  }
  return sweep;
}

Sweep Window::sweep_transposed(const Sizes& kernel, const Sizes& image, const Sizes& extra,
                               const Sizes& wanted) const {
  Sweep sweep = padded(kernel, image);
  ops::Spatial more{}, target{};
  fill(more, extra, kernel.size(), 0);
  fill(target, wanted, kernel.size(), 1);
  for (int axis = 3 - kernel.size(); axis < 3; ++axis) {
    const int64_t stride = sweep.strides[axis];
    const int64_t stretched = checked_product(image[image.size() - 3 + axis], stride);
    const int64_t reached = stretched - stride + span(sweep, axis), full = reached + more[axis];
    int64_t count = full - sweep.before[axis] - sweep.after[axis];
    if (padding_ != Padding::given || !wanted.empty()) {
      count = wanted.empty() ? stretched : target[axis];
      if (count > reached + std::max(stride - 1, more[axis]))
        fail({"an output size of ", count, " is out of reach on spatial axis ", sweep.output.size()});
      sweep.before[axis] = (std::max<int64_t>(full - count, 0) + (padding_ != Padding::same)) / 2;
    }
    if (count < 1) fail({"the padding cuts away the whole output"});
    sweep.output.push_back(checked_product(count, 1));
  }
  return sweep;
}

}  // namespace uif::program
