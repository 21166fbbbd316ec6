#pragma once

#include "ops/view.h"

namespace uif::ops {

// A forward convolution, whatever the size of its input.
struct Geometry {
  int64_t groups, channels, filters;  // channels and filters of one group
  Spatial kernel, stride, dilation;

  int64_t taps() const { return kernel[0] * kernel[1] * kernel[2]; }
  bool is_pointwise() const { return groups == 1 && taps() == 1; }
  bool is_depthwise() const { return groups > 1 && channels == 1; }
  // Whether a row of the kernel reads one unbroken run of a channels-last image.
  bool has_long_runs() const { return groups == 1 && dilation[2] == 1; }
  int64_t run() const { return has_long_runs() ? kernel[2] * channels : channels; }
  int64_t runs() const { return has_long_runs() ? kernel[0] * kernel[1] : taps(); }
};

}  // namespace uif::ops
