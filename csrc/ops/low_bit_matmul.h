// Products of float32 rows with weights of 2, 4 or 8 bits, which are read where they lie and never kept
// wider.
#pragma once

#include "ops/view.h"

namespace uif::ops {

// Each column is `blocks` whole blocks of codes, with the first code of a byte in its low bits. A weight is
// (code - zero point) * scale. Every array is dense.
struct LowBitWeights {
  int64_t depth, columns;
  int bits;
  int64_t block_size;  // a power of two, from 16 on
  const byte* codes;
  const float* scales;  // [column][block]
  // At most one of these is given. Without either, the zero point is 2^(bits - 1).
  const byte* packed_zero_points = nullptr;  // as the codes are, and each column from a whole byte on
  const float* zero_points = nullptr;        // as the scales are
  // If given, the block whose scale and zero point each of `depth` rows takes. The caller has checked them.
  const std::int32_t* block_of_row = nullptr;

  int64_t blocks() const { return divide_up(depth, block_size); }
  int64_t column_bytes() const { return blocks() * (block_size / 8 * bits); }
  int64_t zero_point_bytes() const { return divide_up(blocks() * bits, 8); }
};

// out = a @ weights + bias, for dense `a` and `out`, and a bias that may be null. A row's bits depend neither
// on the other rows nor on the thread count.
void low_bit_matmul(const float* a, int64_t rows, const LowBitWeights& weights, const float* bias,
                    float* out);

}  // namespace uif::ops
