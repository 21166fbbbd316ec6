#include "ops/conv/transposed.h"

#include <numeric>
#include <stdexcept>

#include "runtime/registry.h"

namespace uif::ops {

TransposedConvolution::TransposedConvolution(const LayerSpec& spec, const std::int32_t* zero_points)
    : groups_(spec.groups) {
  const Shape& shape = spec.weights.shape;
  size_t count = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t kernel = shape[axis + 1], stride = spec.stride[axis],
                  dilation = kernel > 1 ? spec.dilation[axis] : 1;
    const int64_t period = stride / std::gcd(stride, dilation);
    axes_[axis] = {kernel, stride, dilation, period, std::min(period, kernel)};
    count *= static_cast<size_t>(axes_[axis].phases);
  }
  Geometry geometry{groups_, shape[0] / groups_, shape[kChannel], {}, {1, 1, 1}, {}};
  for (size_t index = 0; index < count; ++index) {
    const Spatial phase = phase_of(index);
    for (int axis = 0; axis < 3; ++axis) {
      geometry.kernel[axis] = axes_[axis].taps(phase[axis]);
      geometry.dilation[axis] = geometry.kernel[axis] > 1 ? axes_[axis].phase_dilation() : 1;
    }
    phases_.push_back(
        std::make_unique<Convolution>(geometry, phase_filters(spec.weights, phase), zero_points));
  }
  const int64_t filters = groups_ * shape[kChannel];
  no_taps_ = std::make_unique<Convolution>(
      Geometry{1, 0, filters, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}},
      PlainFilters{{spec.weights.data, spec.weights.type, {filters, 1, 1, 1, 0}}, 0}, nullptr);
}

Spatial TransposedConvolution::phase_of(size_t index) const {
  const auto i = static_cast<int64_t>(index);
  return {i / axes_[2].phases / axes_[1].phases, i / axes_[2].phases % axes_[1].phases, i % axes_[2].phases};
}

// A forward convolution meets the taps in the opposite order.
PlainFilters TransposedConvolution::phase_filters(const View& weights, const Spatial& phase) const {
  View view = weights;
  view.shape[0] /= groups_;
  const int64_t group_stride = view.shape[0] * view.strides[0];
  std::swap(view.shape[0], view.shape[kChannel]);
  std::swap(view.strides[0], view.strides[kChannel]);
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t taps = axes_[axis].taps(phase[axis]);
    view = view.slice(axis + 1, phase[axis] + (taps - 1) * axes_[axis].period, taps);
    if (taps > 1) view.strides[axis + 1] *= -axes_[axis].period;
  }
  return {view, group_stride};
}

template <class Body>
void TransposedConvolution::for_each_offset(const LayerTerms& terms, const LayerCall& call, Body body) const {
  Spatial counts;
  for (int axis = 0; axis < 3; ++axis) {
    if (terms.algorithm == Algorithm::winograd && axes_[axis].stride > 1) {
      throw std::invalid_argument("algorithm='winograd' needs stride 1; use algorithm='auto'");
    }
    counts[axis] = std::clamp<int64_t>(call.out.shape[axis + 1], 1, axes_[axis].stride);
  }
  for (int64_t i = 0; i < counts[0] * counts[1] * counts[2]; ++i) {
    const Spatial offset{i / counts[2] / counts[1], i / counts[2] % counts[1], i % counts[2]};
    LayerCall part = call;
    int64_t index = 0;
    bool has_taps = true;
    for (int axis = 0; axis < 3; ++axis) {
      const PhaseAxis& a = axes_[axis];
      for (View* view : {&part.out, &part.residual}) {
        const int64_t size = divide_up(call.out.shape[axis + 1] - offset[axis], a.stride);
        *view = view->slice(axis + 1, offset[axis], size);
        if (size > 1) view->strides[axis + 1] *= a.stride;
      }
      // Output o takes tap t from input (o + padding - t * dilation) / stride, where that divides.
      const int64_t place = offset[axis] + call.padding_before[axis];
      int64_t phase = 0;
      while (phase < a.phases && (place - phase * a.dilation) % a.stride != 0) ++phase;
      has_taps &= phase < a.phases;
      if (has_taps)
        part.padding_before[axis] =
            (a.taps(phase) - 1) * a.phase_dilation() - (place - phase * a.dilation) / a.stride;
      index = index * a.phases + phase;
    }
    if (!has_taps) {
      part.x.shape = part.out.shape;
      part.x.shape[kChannel] = 0;
      part.x.strides = {};
      part.padding_before = {};
    }
    if (!body(has_taps ? *phases_[static_cast<size_t>(index)] : *no_taps_, part)) return;
  }
}

void TransposedConvolution::run(const LayerTerms& terms, const LayerCall& call) const {
  for_each_offset(terms, call, [&](const Convolution& phase, const LayerCall& part) {
    phase.run(terms, part);
    return call.out.size() > 0;
  });
}

Plan TransposedConvolution::plan(const LayerTerms& terms, const LayerCall& call) const {
  Plan plan;
  for_each_offset(terms, call, [&](const Convolution& phase, const LayerCall& part) {
    plan = phase.plan(terms, part);
    return &phase == no_taps_.get();
  });
  if (phases_.size() > 1) plan.reason += " (for the first of " + std::to_string(phases_.size()) + " phases)";
  return plan;
}

void TransposedConvolution::read_weights(const View& to) const {
  for (size_t index = 0; index < phases_.size(); ++index) {
    phases_[index]->filters().read(runtime::active_kernels(), phase_filters(to, phase_of(index)));
  }
}

}  // namespace uif::ops
