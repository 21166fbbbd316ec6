// An operand: a strided view of guarded memory, whose gaps hold NaN.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "guarded_buffer.h"
#include "ops/view.h"
#include "random.h"

namespace uif::testing {

using ops::Shape;

// Where the elements lie.
struct Layout {
  std::array<int, ops::kRank> order{0, 1, 2, 3, 4};  // axes, outermost first
  int64_t step = 1;                                  // between neighbours on the innermost axis
  int64_t gap = 0;                                   // unused elements after each innermost run
  int reversed_axis = -1;

  // Half of the time, adds a gap, a step or a reversed axis.
  Layout sometimes_strided(Random& random) const;
};

class Array {
 public:
  Array(Random& random, DType type, const Shape& shape, const Layout& layout = {});

  // Floats lie within `size` of zero. 8-bit values cover their range, or with `extremes` only its ends.
  void fill(Random& random, double size = 1, bool extremes = false);
  void set(int64_t index, double value);
  void forbid_writing() { memory_->forbid_writing(); }
  // The stored numbers in C order, with no quantization applied.
  std::vector<double> stored() const;
  // What the stored numbers stand for.
  std::vector<double> values() const;

  std::vector<std::byte> bytes() const;
  void restore(const std::vector<std::byte>& bytes);
  bool gaps_are_untouched() const;
  std::string describe() const;

  ops::View view;

 private:
  std::unique_ptr<GuardedBuffer> memory_;
  std::vector<std::byte*> elements_;
};

// The position of the element that is `index`th in C order.
Shape unravel(int64_t index, const Shape& shape);

template <std::size_t kSize>
std::string describe(const std::array<int64_t, kSize>& numbers) {
  std::string text;
  for (int64_t number : numbers) text += (text.empty() ? "(" : ",") + std::to_string(number);
  return text + ")";
}

}  // namespace uif::testing
