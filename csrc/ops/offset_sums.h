// Finishes exact sums that were made as if the weights had no zero points, which the fast engines require.
#pragma once

#include "ops/view.h"

namespace uif::ops {

// out = (sums - offsets * the sum of a's row) * (a's scale * scales) + bias. Every array is dense, and the
// three vectors follow the columns.
struct OffsetSums {
  int64_t rows, depth, columns;
  const std::uint8_t* a;
  bool is_signed;
  Quantization quantization;  // of a
  const std::int32_t *sums, *offsets;
  const float *scales, *bias;
  float* out;
};

void finish(const OffsetSums& call);

}  // namespace uif::ops
