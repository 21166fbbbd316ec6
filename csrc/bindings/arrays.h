// NumPy arrays as native code sees them. NumPy is imported by the first call, not with the module.
#pragma once

#include "bindings/calls.h"
#include "ops/view.h"

namespace uif::bindings {

constexpr int kMaxDimensions = 64;  // NumPy's own limit

// `shape` and `strides` point into the NumPy object, so read them only while holding the GIL.
struct Array {
  py::object owner;  // null for an absent operand
  std::byte* data = nullptr;
  DType type = DType::f32;
  int ndim = 0;
  const py::ssize_t* shape = nullptr;
  const py::ssize_t* strides = nullptr;
  bool writeable = false;

  explicit operator bool() const { return static_cast<bool>(owner); }
  int64_t size() const;
  py::handle dtype() const;
};

inline bool is_float(DType type) {
  return type == DType::f32 || type == DType::f64 || type == DType::f16 || type == DType::bf16;
}
DType read_dtype(py::handle dtype);
// Whether both are arrays of one floating-point type.
bool same_float_arrays(py::handle first, py::handle second);
// Whether an object, which may be anything, is an array of this type and shape.
bool is_array_of(py::handle object, DType type, int ndim, const py::ssize_t* shape);
// Whether it is None, or such an array that is also writeable.
bool can_take_result(py::handle out, DType type, int ndim, const py::ssize_t* shape);

// An array that must be aligned and in the machine's byte order, or None.
Array borrow(py::handle object);
// Any array, copied only if it is not both of those, or None.
Array input(py::handle object);
// C-contiguous; aligned to a cache line unless it is small.
Array allocate(py::handle dtype, int ndim, const py::ssize_t* shape);

bool has_shape(const Array& array, int ndim, const py::ssize_t* shape);
inline bool same_shape(const Array& a, const Array& b) { return has_shape(a, b.ndim, b.shape); }
bool same_elements(const Array& a, const Array& b);
// These two may err towards true.
bool overlap(const Array& a, const Array& b);
bool overlaps_itself(const Array& array);

// Where a result is computed: in `out` if that is safe, else in a new array.
class Output {
 public:
  // `out` may be None. It is safe if it overlaps none of `inputs`, and `residual` wholly or not at all.
  Output(py::handle out, py::handle dtype, int ndim, const py::ssize_t* shape,
         std::initializer_list<const Array*> inputs, const Array& residual = {});

  const Array& array() const { return array_; }
  // The object to return, holding the result.
  py::object finish();

 private:
  Array array_;
  py::handle pending_;  // the caller's `out`, if `array_` stands in for it
};

// None or one value for each channel, of the given type.
ops::Vector channel_vector(const Array& array, int64_t channels);
// The arrays are absent, or contiguous float32 and int32 with one value for each channel.
ops::ChannelQuantization channel_quantization(const Array& scales, const Array& zero_points, DType weights,
                                              int64_t channels);
// The rules of ops/matmul.h. An absent bias or residual is given as the type of `out`.
void check_types(DType a, DType b, DType bias, DType residual, DType out, const Activation& activation);

}  // namespace uif::bindings
