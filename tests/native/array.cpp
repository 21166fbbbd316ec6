#include "array.h"

#include <algorithm>
#include <cstring>

#include "numbers.h"

namespace uif::testing {
namespace {

// Any run of this byte is a NaN in every floating-point type, so a gap that is summed shows.
constexpr int kGapByte = 0xff;

}  // namespace

Layout Layout::sometimes_strided(Random& random) const {
  Layout layout = *this;
  if (random.one_in(2)) return layout;
  layout.gap = random.pick({0, 1, 3, 16});
  if (random.one_in(4)) layout.step = 2;
  if (random.one_in(4)) layout.reversed_axis = static_cast<int>(random.between(0, ops::kRank - 1));
  return layout;
}

Array::Array(Random& random, DType type, const Shape& shape, const Layout& layout) {
  view.type = type;
  view.shape = shape;
  const int64_t element = size_of(type);
  int64_t stride = layout.step * element, extent = element;
  for (int place = ops::kRank - 1; place >= 0; --place) {
    const int axis = layout.order[place];
    view.strides[axis] = stride;
    extent += (shape[axis] - 1) * stride;
    stride = stride * shape[axis] + (place == ops::kRank - 1 ? layout.gap * element : 0);
  }
  memory_ = std::make_unique<GuardedBuffer>(view.size() ? extent : 0, !random.one_in(4));
  std::memset(memory_->data(), kGapByte, memory_->size());
  view.data = memory_->data();
  if (view.size() == 0) return;
  if (const int axis = layout.reversed_axis; axis >= 0) {
    view.data += (shape[axis] - 1) * view.strides[axis];
    view.strides[axis] = -view.strides[axis];
  }

  elements_.reserve(view.size());
  for (int64_t pixel = 0; pixel < view.pixels(); ++pixel) {
    const Shape at = unravel(pixel * shape[ops::kChannel], shape);
    std::byte* first = view.data;
    for (int axis = 0; axis < ops::kChannel; ++axis) first += at[axis] * view.strides[axis];
    for (int64_t c = 0; c < shape[ops::kChannel]; ++c)
      elements_.push_back(first + c * view.strides[ops::kChannel]);
  }
}

void Array::fill(Random& random, double size, bool extremes) {
  for (std::byte* element : elements_) {
    if (is_8bit(view.type)) {
      const int64_t above_lowest = extremes ? (random.one_in(8) ? 0 : 255) : random.between(0, 255);
      store(view.type, element, static_cast<double>(lowest_8bit(view.type) + above_lowest));
    } else {
      store(view.type, element, size * random.signed_unit());
    }
  }
}

void Array::set(int64_t index, double value) { store(view.type, elements_[index], value); }

std::vector<double> Array::stored() const {
  std::vector<double> numbers;
  numbers.reserve(elements_.size());
  for (const std::byte* element : elements_) numbers.push_back(load(view.type, element));
  return numbers;
}

std::vector<double> Array::values() const {
  std::vector<double> numbers = stored();
  if (is_8bit(view.type)) {
    for (double& number : numbers) number = (number - view.quantization.zero_point) * view.quantization.scale;
  }
  return numbers;
}

std::vector<std::byte> Array::bytes() const { return {memory_->data(), memory_->data() + memory_->size()}; }

void Array::restore(const std::vector<std::byte>& bytes) {
  std::copy(bytes.begin(), bytes.end(), memory_->data());
}

bool Array::gaps_are_untouched() const {
  const auto element_size = static_cast<std::size_t>(size_of(view.type));
  if (elements_.size() * element_size == memory_->size()) return true;
  std::vector<std::byte> gaps = bytes();
  for (const std::byte* element : elements_) {
    std::memset(&gaps[element - memory_->data()], kGapByte, element_size);
  }
  return gaps == std::vector<std::byte>(gaps.size(), std::byte{kGapByte});
}

std::string Array::describe() const {
  std::string text =
      name_of(view.type) + testing::describe(view.shape) + " strides " + testing::describe(view.strides);
  if (is_8bit(view.type)) text += " zero point " + std::to_string(view.quantization.zero_point);
  return text;
}

Shape unravel(int64_t index, const Shape& shape) {
  Shape at{};
  for (int axis = ops::kRank - 1; axis >= 0; --axis) {
    at[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return at;
}

}  // namespace uif::testing
