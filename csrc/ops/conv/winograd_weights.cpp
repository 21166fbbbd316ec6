#include "ops/conv/winograd_weights.h"

#include <algorithm>
#include <cmath>

namespace uif::ops {
namespace {

// A point's power, over the product of its distances to the other finite points. kernels/winograd.h has the
// points.
double coefficient(const kernels::WinogradAxis& axis, int point, int64_t tap) {
  if (tap < 0 || tap >= axis.taps) return 0;
  if (point == points(axis) - 1) return tap == axis.taps - 1;
  if (point == 0) return tap == 0;
  const bool far = point <= 2;
  const double size = points(axis) == 4 ? 1 : std::sqrt(far ? 2 : 0.5);
  double power = points(axis) == 4 ? 0.5 : far ? 1.0 / 6 : -2.0 / 3;
  for (int64_t i = 0; i < tap; ++i) power *= point % 2 == 1 ? size : -size;
  return power;
}

}  // namespace

WinogradLayout::WinogradLayout(const Geometry& g, const kernels::WinogradKernels& form, int64_t width)
    : planes(points(form.height) * points(form.width)),
      pieces_down(divide_up(g.kernel[1], form.height.taps)),
      pieces_across(divide_up(g.kernel[2], form.width.taps)),
      panel_width(width),
      panels(divide_up(g.filters, width)),
      panel_bytes(g.kernel[0] * pieces() * g.channels * width * size_of(DType::f32)) {
  // Each block reads all the transformed input again, so the deeper the sum, the wider the block.
  const int64_t filters = std::clamp<int64_t>(g.channels / 2, 32, 128) * (planes <= 6 ? 4 : 1);
  block_panels = divide_up(panels, divide_up(panels, std::max<int64_t>(filters / width, 1)));
}

WinogradWeightTransform::WinogradWeightTransform(const Geometry& geometry,
                                                 const kernels::WinogradKernels& form,
                                                 const WinogradLayout& layout)
    : geometry_(geometry), layout_(layout) {
  for (int64_t piece = 0; piece < layout.pieces(); ++piece) {
    const int64_t top = piece / layout.pieces_across * form.height.taps;
    const int64_t left = piece % layout.pieces_across * form.width.taps;
    for (int plane = 0; plane < layout.planes; ++plane) {
      const int down = plane % points(form.height), across = plane / points(form.height);
      for (int64_t y = 0; y < geometry.kernel[1]; ++y) {
        const double of_row = coefficient(form.height, down, y - top);
        for (int64_t x = 0; x < geometry.kernel[2]; ++x) {
          coefficients_.push_back(static_cast<float>(of_row * coefficient(form.width, across, x - left)));
        }
      }
    }
  }
}

// Each plane is a weighted sum of taps, which is a matrix product.
void WinogradWeightTransform::operator()(const kernels::Engine& engine, const Panels& panels, int64_t first,
                                         int64_t columns, byte* group) const {
  constexpr int64_t kSize = size_of(DType::f32), kOneTap[] = {0};
  const int64_t taps = geometry_.kernel[1] * geometry_.kernel[2],
                tap_bytes = geometry_.channels * layout_.panel_width * kSize;
  kernels::Strip strip{};
  strip.rows = layout_.planes;
  strip.columns = tap_bytes / kSize;
  strip.a_stride = taps * kSize;
  strip.tap_offsets = kOneTap;
  strip.taps = 1;
  strip.steps = taps;
  strip.b_stride = tap_bytes;
  strip.panel_vectors = engine.panel_vectors;
  strip.panel_stride = engine.panel_vectors * engine.lanes * kSize;
  for (int64_t panel = first / layout_.panel_width; panel * layout_.panel_width < first + columns; ++panel) {
    const int64_t block = panel / layout_.block_panels;
    strip.c = group + layout_.block_offset(block) + panel % layout_.block_panels * layout_.panel_bytes;
    strip.c_stride = layout_.plane_bytes(block);
    for (int64_t depth = 0; depth < geometry_.kernel[0]; ++depth) {
      strip.b = panels.data + panel * panels.stride + depth * taps * tap_bytes;
      for (int64_t piece = 0; piece < layout_.pieces(); ++piece, strip.c += tap_bytes) {
        strip.a = reinterpret_cast<const byte*>(coefficients_.data() + piece * layout_.planes * taps);
        engine.multiply(strip);
      }
    }
  }
}

}  // namespace uif::ops
