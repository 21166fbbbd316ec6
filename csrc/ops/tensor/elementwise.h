// Operators that compute each element on its own, from operands with any strides.
#pragma once

#include <functional>

#include "kernels/table.h"
#include "ops/small_vector.h"
#include "ops/view.h"

namespace uif::ops::tensor {

struct Operand {
  byte* data = nullptr;
  DType type = DType::f32;
  Sizes strides;
  Quantization quantization{};  // of 8-bit types
};

using Operands = SmallVector<Operand, kernels::kMaxOperands + 1>;

// Operands of one shape, the result last. Its axes are put in the result's memory order and merged where
// every operand allows. An input is the result itself, or does not overlap it.
class Elementwise {
 public:
  Elementwise(const Sizes& shape, Operands operands);

  // These run the operation. `copy` converts as ops::copy does.
  void copy() const;
  void apply(kernels::Formula formula, float alpha, const Activation& activation) const;  // float32 or 8-bit
  void look_up(const byte* table) const;  // 8-bit; the table has 256 entries
  // Calls `body` with a view of each operand's tile, which has at most kTileElements, on its last two axes.
  void for_each_tile(const std::function<void(const View*)>& body) const;

  int64_t size() const { return size_; }

  static constexpr int64_t kTileElements = 2048;  // A tile of each operand stays in the first-level cache.

 private:
  // Part of the last two axes.
  struct Tile {
    int64_t plane, row, column, rows, count;
  };

  int rank() const { return shape_.size(); }
  // Where element `index` of the first `axes` axes starts.
  byte* start(const Operand& operand, int64_t index, int axes) const;
  View view(const Operand& operand, const Tile& tile) const;
  int64_t tiles() const;
  Tile tile(int64_t index) const;
  bool apply_at_once(kernels::Formula formula, kernels::Elements e, const Activation& activation) const;

  Sizes shape_;  // at least two axes
  Operands operands_;
  int64_t size_ = 1, tile_rows_ = 1, tile_count_ = 1;
};

}  // namespace uif::ops::tensor
