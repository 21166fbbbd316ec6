// Kernels for the operators around a model's convolutions.
#pragma once

namespace uif::kernels {

struct TensorKernels {};

}  // namespace uif::kernels
