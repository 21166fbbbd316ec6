// A strided view. Its shape is always the model's own, and its layout lives in its strides. So a transpose, a
// slice or a broadcast costs nothing, and data stays channels-last without any operator having to know.
#pragma once

#include <memory>
#include <optional>

#include "ops/tensor/elementwise.h"
#include "program/errors.h"
#include "program/memory.h"

namespace uif::program {

// An order lists the axes from the outermost in memory to the innermost.
Sizes plain_order(int rank);
Sizes channels_last_order(int rank);
Sizes inverse(const Sizes& order);

int axis_index(int64_t axis, int rank);  // A negative one counts from the end.
void check_rank(int rank);               // NumPy's limit is ours.
Sizes broadcast_shapes(const Sizes& first, const Sizes& second);

struct Tensor {
  Type type = Type::f32;
  Sizes shape, strides;       // Strides and the offset are in bytes.
  std::byte* base = nullptr;  // null for a tensor that a rehearsal did not compute
  int64_t offset = 0;
  Lease lease;            // none for a feed or a constant
  bool expiring = false;  // No later step reads this view.
  // A sequence, and an optional that holds nothing, are empty tensors to any step that does not expect them.
  bool is_absent = false;
  std::shared_ptr<const std::vector<Tensor>> items{};  // of a sequence

  static Tensor dense(Type type, const Sizes& shape, const Sizes& order);
  // Borrows the value.
  static Tensor scalar(Type type, const void* value);
  static Tensor sequence(Type type, std::vector<Tensor> items);
  static Tensor absent(Type type);

  int rank() const { return shape.size(); }
  int64_t size() const { return product_of(shape); }
  int64_t item_size() const { return facts(type).size; }
  bool is_known() const { return base != nullptr; }
  std::byte* data() const { return base ? base + offset : nullptr; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

  // Channels-last, where sizes of one leave it open.
  Sizes order() const;
  bool is_contiguous() const;
  // Whether each pixel's channels are adjacent and the pixels evenly spaced.
  bool has_adjacent_channels() const;
  bool has_strides(const Sizes& others) const;  // on the axes that are longer than one
  bool is_same_view(const Tensor& other) const;

  Tensor transposed(const Sizes& order) const;
  Tensor sliced(int axis, int64_t first, int64_t count, int64_t step = 1) const;
  Tensor broadcast(const Sizes& to) const;
  // The same elements in another shape, if any strides can express that.
  std::optional<Tensor> reshaped(const Sizes& to) const;

  // As the operations take it, broadcast to a shape that it is known to fit.
  ops::tensor::Operand operand(const Sizes& to, Quantization quantization = {}) const;
  // Of (batch, channels, up to three spatial axes).
  ops::View image(Quantization quantization = {}) const;
};

// The layout for what is made from several tensors: that of the largest, unless one is plainly channels-last.
class OrderVote {
 public:
  void add(const Tensor& tensor);
  Sizes order(int rank) const;

 private:
  const Tensor* largest_ = nullptr;
  bool channels_last_ = false;
};

void require_type(const Tensor& tensor, Type type);
void require_same_type(const Tensor& first, const Tensor& second);

}  // namespace uif::program
