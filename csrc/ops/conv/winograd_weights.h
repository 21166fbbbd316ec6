// Weights in Winograd's domain: [block of filters][plane][panel][depth tap][piece][channel][filter].
// A kernel longer than the form's taps is cut into pieces, whose products add up like further channels.
#pragma once

#include <vector>

#include "ops/conv/geometry.h"
#include "ops/panels.h"

namespace uif::ops {

inline int points(const kernels::WinogradAxis& axis) { return axis.outputs + axis.taps - 1; }

struct WinogradLayout {
  WinogradLayout(const Geometry& geometry, const kernels::WinogradKernels& form, int64_t panel_width);

  int64_t planes, pieces_down, pieces_across;
  int64_t panel_width, panels, panel_bytes;
  int64_t block_panels;  // the last block may have fewer

  int64_t pieces() const { return pieces_down * pieces_across; }
  int64_t group_bytes() const { return planes * panels * panel_bytes; }
  int64_t block_offset(int64_t block) const { return block * block_panels * planes * panel_bytes; }
  int64_t plane_bytes(int64_t block) const {
    const int64_t left = panels - block * block_panels;
    return (left < block_panels ? left : block_panels) * panel_bytes;
  }
};

class WinogradWeightTransform {
 public:
  WinogradWeightTransform(const Geometry& geometry, const kernels::WinogradKernels& form,
                          const WinogradLayout& layout);

  // Transforms some of one group's float32 panels; `group` is where the whole group's result begins.
  void operator()(const kernels::Engine& engine, const Panels& panels, int64_t first, int64_t columns,
                  byte* group) const;

 private:
  const Geometry& geometry_;
  const WinogradLayout& layout_;
  std::vector<float> coefficients_;  // [piece][plane][tap]
};

}  // namespace uif::ops
