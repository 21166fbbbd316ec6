// Operators that compute each element on its own, from operands with any strides.
#pragma once

#include <vector>

#include "kernels/table.h"
#include "ops/view.h"

namespace uif::ops::tensor {

struct Operand {
  byte* data = nullptr;
  DType type = DType::f32;
  std::vector<int64_t> strides;
  Quantization quantization{};  // of 8-bit types
};

// Operands of one shape, the result last. Its axes are put in the result's memory order and merged where
// every operand allows. An input is the result itself, or does not overlap it.
class Elementwise {
 public:
  Elementwise(const std::vector<int64_t>& shape, std::vector<Operand> operands);

  // These run the operation. `copy` converts as ops::copy does.
  void copy() const;
  void apply(kernels::Formula formula, float alpha, const Activation& activation) const;  // float32 or 8-bit
  void look_up(const byte* table) const;  // 8-bit; the table has 256 entries

  int64_t size() const { return size_; }

 private:
  // Part of the last two axes.
  struct Tile {
    int64_t plane, row, column, rows, count;
  };

  int rank() const { return static_cast<int>(shape_.size()); }
  // Where element `index` of the first `axes` axes starts.
  byte* start(const Operand& operand, int64_t index, int axes) const;
  View view(const Operand& operand, const Tile& tile) const;
  int64_t tiles() const;
  Tile tile(int64_t index) const;

  std::vector<int64_t> shape_;  // at least kRank axes
  std::vector<Operand> operands_;
  int64_t size_ = 1, tile_rows_ = 1, tile_count_ = 1;
};

}  // namespace uif::ops::tensor
