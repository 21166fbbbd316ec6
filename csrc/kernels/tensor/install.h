#pragma once

#include "kernels/tensor/table.h"

namespace uif::kernels {
namespace {

template <class V>
void install_tensor_kernels(TensorKernels&) {}

}  // namespace
}  // namespace uif::kernels
