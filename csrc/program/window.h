// A sliding window, as convolution and pooling use it.
#pragma once

#include "program/parameter.h"

namespace uif::program {

// A window on an image of one size. Axes that the image lacks come first.
struct Sweep {
  ops::Spatial kernel{1, 1, 1}, strides{1, 1, 1}, dilations{1, 1, 1}, before{}, after{};
  Sizes output;  // of the image's own axes
};

class Window {
 public:
  // Strides, dilations and padding that are left empty take their defaults.
  explicit Window(const Parameter& window);

  const Sizes& kernel() const { return kernel_; }
  // The window alone: no padding, and no output.
  Sweep shape(const Sizes& kernel) const;
  // `image` has a batch and channels. With `ceil_mode`, a last window may reach past the padding.
  Sweep sweep(const Sizes& kernel, const Sizes& image, bool ceil_mode = false) const;
  // Padding is then cut from the output, as much as it takes to reach `wanted` if that is given.
  Sweep sweep_transposed(const Sizes& kernel, const Sizes& image, const Sizes& extra,
                         const Sizes& wanted) const;

 private:
  enum class Padding { given, same, same_lower };

  Sweep padded(const Sizes& kernel, const Sizes& image) const;

  Sizes kernel_, strides_, dilations_, before_, after_;
  Padding padding_ = Padding::given;
};

}  // namespace uif::program
