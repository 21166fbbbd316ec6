#include "program/tensor.h"

#include <cstdlib>

namespace uif::program {
namespace {

bool follows(const Tensor& tensor, const Sizes& order) {
  int64_t outer = INT64_MAX;
  for (const int64_t axis : order) {
    if (tensor.shape[axis] <= 1) continue;
    if (std::abs(tensor.strides[axis]) > outer) return false;
    outer = std::abs(tensor.strides[axis]);
  }
  return true;
}

// Whether `to` has exactly so many elements, decided without overflow.
bool holds(const Sizes& to, int64_t elements) {
  double count = 1;
  for (const int64_t size : to) {
    if (size < 0) return false;
    count *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  return count < 0x1p56 && product_of(to) == elements;
}

}  // namespace

Sizes plain_order(int rank) {
  Sizes order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

Sizes channels_last_order(int rank) {
  Sizes order = plain_order(rank);
  for (int i = 1; i < rank; ++i) order[i] = i + 1 < rank ? i + 1 : 1;
  return order;
}

Sizes inverse(const Sizes& order) {
  Sizes places(order.size());
  for (int i = 0; i < order.size(); ++i) places[order[i]] = i;
  return places;
}

int axis_index(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail({"axis ", axis, " is out of range for ", rank, " dimensions"});
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

void check_rank(int rank) {
  if (rank > 64) fail({"a tensor can have 64 dimensions, but not ", rank});
}

Sizes broadcast_shapes(const Sizes& first, const Sizes& second) {
  const bool first_is_longer = first.size() >= second.size();
  Sizes shape = first_is_longer ? first : second;
  const Sizes& other = first_is_longer ? second : first;
  for (int i = 0; i < other.size(); ++i) {
    int64_t& size = shape[shape.size() - other.size() + i];
    if (size == 1) size = other[i];
    if (other[i] != 1 && other[i] != size) fail({"the shapes ", first, " and ", second, " do not broadcast"});
  }
  return shape;
}

Tensor Tensor::dense(Type type, const Sizes& shape, const Sizes& order) {
  Tensor tensor{type, shape, shape, nullptr, 0, {}};
  int64_t stride = tensor.item_size();
  for (int i = order.size() - 1; i >= 0; --i) {
    tensor.strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return tensor;
}

Tensor Tensor::scalar(Type type, const void* value) {
  return {type, {}, {}, static_cast<std::byte*>(const_cast<void*>(value)), 0, {}};
}

Tensor Tensor::sequence(Type type, std::vector<Tensor> items) {
  Tensor whole = absent(type);
  whole.is_absent = false;
  whole.items = std::make_shared<std::vector<Tensor>>(std::move(items));  // Its last owner may empty it.
  return whole;
}

Tensor Tensor::absent(Type type) {
  static const int64_t nothing = 0;
  Tensor tensor = scalar(type, &nothing);
  tensor.shape.push_back(0), tensor.strides.push_back(0);
  tensor.is_absent = true;
  return tensor;
}

Sizes Tensor::order() const {
  Sizes order = channels_last_order(rank());
  if (follows(*this, order)) return order;
  order = plain_order(rank());
  if (follows(*this, order)) return order;
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return std::abs(strides[a]) > std::abs(strides[b]); });
  return order;
}

bool Tensor::is_contiguous() const {
  int64_t stride = item_size();
  for (int axis = rank() - 1; axis >= 0; stride *= shape[axis--]) {
    if (shape[axis] > 1 && strides[axis] != stride) return size() == 0;
  }
  return true;
}

bool Tensor::has_adjacent_channels() const {
  const ops::View view = image();
  int64_t stride;
  return view.size() == 0 || (view.has_dense_channels() && view.has_even_pixels(stride) &&
                              stride >= view.shape[ops::kChannel] * item_size());
}

bool Tensor::has_strides(const Sizes& others) const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != others[axis]) return false;
  }
  return true;
}

bool Tensor::is_same_view(const Tensor& other) const {
  return lease.block() && lease.block() == other.lease.block() && offset == other.offset &&
         type == other.type && shape == other.shape && has_strides(other.strides);
}

Tensor Tensor::transposed(const Sizes& order) const {
  Tensor view = *this;
  for (int axis = 0; axis < rank() || axis < order.size(); ++axis) {
    if (order.size() != rank() || !order.contains(axis))
      fail({order, " is not an order of ", rank(), " axes"});
  }
  for (int axis = 0; axis < rank(); ++axis) {
    view.shape[axis] = shape[order[axis]];
    view.strides[axis] = strides[order[axis]];
  }
  return view;
}

Tensor Tensor::sliced(int axis, int64_t first, int64_t count, int64_t step) const {
  Tensor view = *this;
  view.shape[axis] = count;
  if (view.size() > 0) view.offset += first * strides[axis];
  if (count > 1) view.strides[axis] *= step;
  return view;
}

Tensor Tensor::broadcast(const Sizes& to) const {
  if (broadcast_shapes(shape, to) != to) fail({"the shape ", shape, " does not broadcast to ", to});
  return {type, to, operand(to).strides, base, offset, lease};
}

std::optional<Tensor> Tensor::reshaped(const Sizes& to) const {
  if (to == shape) return *this;
  check_rank(to.size());
  if (!holds(to, size())) fail({"cannot reshape ", shape, " to ", to});
  Tensor view = dense(type, to, plain_order(to.size()));
  view.base = base, view.offset = offset, view.lease = lease;
  if (is_contiguous()) return view;

  Sizes lengths, steps;  // of each evenly spaced run of axes
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (steps.empty() || steps.back() != shape[axis] * strides[axis])
      lengths.push_back(1), steps.push_back(0);
    lengths.back() *= shape[axis];
    steps.back() = strides[axis];
  }
  int64_t length = 1, stride = item_size();
  for (int axis = to.size() - 1, run = lengths.size(); axis >= 0; stride *= to[axis--]) {
    if (to[axis] > 1) {
      if (length == 1) length = lengths[--run], stride = steps[run];
      if (length % to[axis]) return std::nullopt;
      length /= to[axis];
    }
    view.strides[axis] = stride;
  }
  return view;
}

ops::tensor::Operand Tensor::operand(const Sizes& to, Quantization quantization) const {
  ops::tensor::Operand result{data(), facts(type).dtype, Sizes(to.size() - rank()), quantization};
  for (int axis = 0; axis < rank(); ++axis) result.strides.push_back(shape[axis] == 1 ? 0 : strides[axis]);
  return result;
}

ops::View Tensor::image(Quantization quantization) const {
  ops::View view{data(), facts(type).dtype, {1, 1, 1, 1, 1}, {}, quantization};
  for (int axis = 0; axis < rank(); ++axis) {
    const int place = axis == 0 ? ops::kBatch : axis == 1 ? ops::kChannel : ops::kChannel - rank() + axis;
    view.shape[place] = shape[axis];
    view.strides[place] = strides[axis];
  }
  // An axis of size 1 gets the stride that a dense image would have.
  int64_t stride = item_size();
  for (int axis = ops::kRank - 1; axis >= 0; --axis) {
    if (view.shape[axis] <= 1) view.strides[axis] = stride;
    stride = view.strides[axis] * view.shape[axis];
  }
  return view;
}

void OrderVote::add(const Tensor& tensor) {
  if (!largest_ || tensor.size() > largest_->size()) largest_ = &tensor;
  channels_last_ |= tensor.rank() > 2 && !follows(tensor, plain_order(tensor.rank())) &&
                    follows(tensor, channels_last_order(tensor.rank()));
}

Sizes OrderVote::order(int rank) const {
  return channels_last_ || !largest_ ? channels_last_order(rank) : largest_->order();
}

void require_type(const Tensor& tensor, Type type) {
  if (tensor.type != type) fail({"this operator needs ", type, ", not ", tensor.type}, Failure::of_types);
}

void require_same_type(const Tensor& first, const Tensor& second) {
  if (first.type != second.type)
    fail({"the operands must have one type, not ", first.type, " and ", second.type}, Failure::of_types);
}

}  // namespace uif::program
