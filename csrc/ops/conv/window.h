// The input that a box of outputs reads, as a channels-last image with its padding in place.
#pragma once

#include "ops/conv/job.h"

namespace uif::ops {

// Output o reads, for tap t, the pixel o * stride + t * dilation on each axis.
struct Window {
  View view;
  Spatial stride, dilation;
};

// How many pixels a staged window holds. Where strides or dilation skip most of the input, so does the
// window.
int64_t staged_pixels(const Geometry& geometry, const Box& box);

// `x` is the input's channels of interest. Returns false unless the window lies wholly inside it.
bool find_window(const Job& job, const View& x, const Box& box, Window& window);

// Copies the window to scratch memory, as `type`, with each channel `repeats` times.
Window stage_window(const Job& job, const View& x, const Box& box, DType type, int64_t repeats,
                    runtime::Scratch& scratch);

}  // namespace uif::ops
