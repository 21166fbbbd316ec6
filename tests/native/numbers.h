// Each element type, read and written from its definition: nothing here comes from the kernels.
#pragma once

#include <cstddef>

#include "kernels/types.h"

namespace uif::testing {

const char* name_of(DType type);
bool is_float(DType type);
// The largest relative error of rounding to a floating-point type.
double rounding_error(DType type);
int lowest_8bit(DType type);

double load(DType type, const std::byte* from);
// Stores a number near `value`, which must be in the type's range.
void store(DType type, std::byte* to, double value);

}  // namespace uif::testing
