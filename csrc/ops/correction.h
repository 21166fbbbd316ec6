// x86's byte multiply sums each pair of products in 16 bits, which an input of 255 overflows unless the two
// weights sum to within [-128, 128]. Trained weights seldom break that rule. Where they do, the second weight
// moves to a sparse matrix, the correction, whose product the sums start from. The result is exact for every
// input.
#pragma once

#include <vector>

#include "ops/panels.h"

namespace uif::ops {

struct Left;

class Correction {
 public:
  // Moves such weights out of `groups` groups of int8 panels. If they would cost more than widening
  // every weight, returns false and changes nothing.
  bool take_from(const Panels& panels, int64_t groups, int64_t columns);
  void put_back(const Panels& panels) const;
  bool empty() const { return terms_.empty(); }

  // sums = start + left * correction, for `columns` columns from `first` on; groups count as whole panels.
  // `start` is one row, or null.
  void multiply(const kernels::KernelTable& table, const kernels::Engine& engine, const PanelLayout& layout,
                const Left& left, int64_t first, int64_t columns, const std::int32_t* start, byte* sums,
                int64_t stride) const;

 private:
  std::vector<kernels::CorrectionTerm> terms_;  // by column
  std::vector<size_t> begins_;                  // of each column's, and one more
};

}  // namespace uif::ops
