#include "bindings/arrays.h"

#include <pybind11/numpy.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace uif::bindings {
namespace {

using Api = py::detail::npy_api;
using py::detail::array_descriptor_proxy;
using py::detail::array_proxy;

constexpr int kHalfNumber = 23, kFirstUserNumber = 256;  // NumPy's NPY_HALF and NPY_USERDEF

// A std::optional would come back through memory, which costs a small product a tenth of its time.
constexpr auto kUnsupported = static_cast<DType>(-1);

DType element_type(py::handle dtype) {
  const auto* descriptor = array_descriptor_proxy(dtype.ptr());
  switch (descriptor->type_num) {
    case Api::NPY_FLOAT_:
      return DType::f32;
    case Api::NPY_DOUBLE_:
      return DType::f64;
    case kHalfNumber:
      return DType::f16;
    case Api::NPY_BYTE_:
      return DType::i8;
    case Api::NPY_UBYTE_:
      return DType::u8;
    case Api::NPY_SHORT_:
      return DType::i16;
  }
  const py::ssize_t size = py::reinterpret_borrow<py::dtype>(dtype).itemsize();
  if (descriptor->type_num < kFirstUserNumber) {
    if (descriptor->kind == 'i' && size == 4) return DType::i32;
  } else if (size == 2 &&
             std::strstr(reinterpret_cast<PyTypeObject*>(descriptor->typeobj)->tp_name, "bfloat16")) {
    return DType::bf16;
  }
  return kUnsupported;
}

bool is_swapped(py::handle dtype) {
  return array_descriptor_proxy(dtype.ptr())->byteorder == (PY_LITTLE_ENDIAN ? '>' : '<');
}

Array describe(py::object object) {
  require(Api::get().PyArray_Check_(object.ptr()), "expected a NumPy array");
  const auto* fields = array_proxy(object.ptr());
  const DType type = element_type(fields->descr);
  require(type != kUnsupported && fields->nd <= kMaxDimensions, "unsupported element type");
  return {std::move(object),
          reinterpret_cast<std::byte*>(fields->data),
          type,
          fields->nd,
          fields->dimensions,
          fields->strides,
          (fields->flags & Api::NPY_ARRAY_WRITEABLE_) != 0};
}

bool is_addressable(const Array& array) {
  auto bits = reinterpret_cast<std::uintptr_t>(array.data);
  for (int axis = 0; axis < array.ndim; ++axis) {
    if (array.shape[axis] > 1) bits |= static_cast<std::uintptr_t>(array.strides[axis]);
  }
  return (bits & (size_of(array.type) - 1)) == 0 && !is_swapped(array.dtype());
}

py::object checked(PyObject* created) {
  if (!created) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(created);
}

py::object new_array(py::handle dtype, int ndim, const py::ssize_t* shape, void* data,
                     const py::ssize_t* strides = nullptr) {
  const Api& api = Api::get();
  return checked(api.PyArray_NewFromDescr_(api.PyArray_Type_, dtype.inc_ref().ptr(), ndim, shape, strides,
                                           data, data ? Api::NPY_ARRAY_WRITEABLE_ : 0, nullptr));
}

void copy_with_numpy(py::handle from, py::handle to) {
  if (Api::get().PyArray_CopyInto_(to.ptr(), from.ptr()) < 0) throw py::error_already_set();
}

// The addresses that an array spans, leaving out the axes whose stride is a multiple of `period`.
struct Span {
  std::uintptr_t start, size;
};
Span span_of(const Array& array, int64_t period = 0) {
  Span span{reinterpret_cast<std::uintptr_t>(array.data), static_cast<std::uintptr_t>(size_of(array.type))};
  for (int axis = 0; axis < array.ndim; ++axis) {
    const int64_t stride = array.strides[axis];
    if (array.shape[axis] == 1 || (period && stride % period == 0)) continue;
    const auto reach = static_cast<std::uintptr_t>(std::abs(stride)) * (array.shape[axis] - 1);
    span.size += reach;
    if (stride < 0) span.start -= reach;
  }
  return span;
}

// Addressable memory in an array's place. The order of a sum follows the strides, so they are kept if they
// can be.
Array allocate_twin(const Array& array) {
  const py::object dtype = array.dtype().attr("newbyteorder")("=");
  const int64_t size = size_of(array.type);
  const auto is_whole = [size](py::ssize_t stride) { return stride % size == 0; };
  if (array.size() == 0 || !std::all_of(array.strides, array.strides + array.ndim, is_whole))
    return allocate(dtype, array.ndim, array.shape);
  const Span span = span_of(array);
  const auto count = static_cast<py::ssize_t>(span.size / size);
  Array buffer = allocate(dtype, 1, &count);
  py::object twin =
      new_array(dtype, array.ndim, array.shape,
                buffer.data + (reinterpret_cast<std::uintptr_t>(array.data) - span.start), array.strides);
  if (Api::get().PyArray_SetBaseObject_(twin.ptr(), buffer.owner.release().ptr()) < 0)
    throw py::error_already_set();
  return describe(std::move(twin));
}

}  // namespace

int64_t Array::size() const {
  int64_t size = 1;
  for (int axis = 0; axis < ndim; ++axis) size *= shape[axis];
  return size;
}

py::handle Array::dtype() const { return array_proxy(owner.ptr())->descr; }

DType read_dtype(py::handle dtype) {
  require(Api::get().PyArrayDescr_Check_(dtype.ptr()), "expected a dtype");
  const DType type = element_type(dtype);
  require(type != kUnsupported && !is_swapped(dtype), "unsupported element type");
  return type;
}

bool same_float_arrays(py::handle first, py::handle second) {
  const Api& api = Api::get();
  if (!api.PyArray_Check_(first.ptr()) || !api.PyArray_Check_(second.ptr())) return false;
  const DType type = element_type(array_proxy(first.ptr())->descr);
  return is_float(type) && type == element_type(array_proxy(second.ptr())->descr);
}

bool is_array_of(py::handle object, DType type, int ndim, const py::ssize_t* shape) {
  if (!Api::get().PyArray_Check_(object.ptr())) return false;
  const auto* fields = array_proxy(object.ptr());
  return element_type(fields->descr) == type && fields->nd == ndim &&
         std::equal(shape, shape + ndim, fields->dimensions);
}

bool can_take_result(py::handle out, DType type, int ndim, const py::ssize_t* shape) {
  return out.is_none() ||
         (is_array_of(out, type, ndim, shape) && (array_proxy(out.ptr())->flags & Api::NPY_ARRAY_WRITEABLE_));
}

Array borrow(py::handle object) {
  if (object.is_none()) return {};
  Array array = describe(py::reinterpret_borrow<py::object>(object));
  require(is_addressable(array), "the array must be aligned and in the machine's byte order");
  return array;
}

Array input(py::handle object) {
  if (object.is_none()) return {};
  Array array = describe(py::reinterpret_borrow<py::object>(object));
  if (is_addressable(array)) return array;
  Array copy = allocate_twin(array);
  copy_with_numpy(object, copy.owner);
  return copy;
}

Array allocate(py::handle dtype, int ndim, const py::ssize_t* shape) {
  constexpr int64_t kCacheLine = 64, kSmall = 4096;
  double bytes = static_cast<double>(size_of(read_dtype(dtype)));
  for (int axis = 0; axis < ndim; ++axis) bytes *= static_cast<double>(shape[axis]);
  require(bytes < 0x1p53, "the result is too large");  // and so `bytes` is exact
  if (bytes <= kSmall) return describe(new_array(dtype, ndim, shape, nullptr));

  // A view of a NumPy buffer shares in NumPy's huge pages and memory tracing.
  const Api& api = Api::get();
  const py::ssize_t padded = static_cast<py::ssize_t>(bytes) + kCacheLine - 1;
  py::object buffer = new_array(checked(api.PyArray_DescrFromType_(Api::NPY_UBYTE_)), 1, &padded, nullptr);
  char* data = array_proxy(buffer.ptr())->data;
  data += (kCacheLine - reinterpret_cast<std::uintptr_t>(data) % kCacheLine) % kCacheLine;
  py::object array = new_array(dtype, ndim, shape, data);
  if (api.PyArray_SetBaseObject_(array.ptr(), buffer.release().ptr()) < 0) throw py::error_already_set();
  return describe(std::move(array));
}

bool has_shape(const Array& array, int ndim, const py::ssize_t* shape) {
  return array && array.ndim == ndim && std::equal(shape, shape + ndim, array.shape);
}

bool same_elements(const Array& a, const Array& b) {
  if (a.data != b.data || a.type != b.type || !same_shape(a, b)) return false;
  for (int axis = 0; axis < a.ndim; ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool overlap(const Array& a, const Array& b) {
  if (!a || !b) return false;
  const Span first = span_of(a), second = span_of(b);
  if (first.start + first.size <= second.start || second.start + second.size <= first.start) return false;
  if (a.size() == 0 || b.size() == 0) return false;
  // Two channel slices of one image interleave, but fall in different parts of each pixel.
  for (int axis = 0; axis < a.ndim; ++axis) {
    if (a.shape[axis] == 1 || a.strides[axis] == 0) continue;
    const int64_t period = std::abs(a.strides[axis]);
    const Span own = span_of(a, period), other = span_of(b, period);
    const auto length = static_cast<std::uintptr_t>(period);
    const std::uintptr_t gap = (other.start % length + length - own.start % length) % length;
    if (own.size <= gap && gap + other.size <= length) return false;
  }
  return true;
}

bool overlaps_itself(const Array& array) {
  // Each stride must clear all that the smaller strides reach.
  for (int axis = 0; axis < array.ndim; ++axis) {
    if (array.shape[axis] <= 1) continue;
    const int64_t stride = std::abs(array.strides[axis]);
    int64_t reach = size_of(array.type);
    for (int other = 0; other < array.ndim; ++other) {
      if (other == axis || array.shape[other] <= 1) continue;
      const int64_t step = std::abs(array.strides[other]);
      if (step <= stride) reach += step * (array.shape[other] - 1);
    }
    if (stride < reach) return true;
  }
  return false;
}

Output::Output(py::handle out, py::handle dtype, int ndim, const py::ssize_t* shape,
               std::initializer_list<const Array*> inputs, const Array& residual) {
  if (!out.is_none()) {
    array_ = describe(py::reinterpret_borrow<py::object>(out));
    require(array_.writeable && array_.type == read_dtype(dtype) && has_shape(array_, ndim, shape),
            "out must be writeable, with the result's shape and type");
    const auto overlaps = [&](const Array* other) { return *other && overlap(array_, *other); };
    if (is_addressable(array_) && !overlaps_itself(array_) &&
        std::none_of(inputs.begin(), inputs.end(), overlaps) &&
        (!overlaps(&residual) || same_elements(array_, residual))) {
      return;
    }
    pending_ = out;
    if (!is_addressable(array_) && !overlaps_itself(array_)) {
      array_ = allocate_twin(array_);
      return;
    }
  }
  array_ = allocate(dtype, ndim, shape);
}

py::object Output::finish() {
  if (!pending_) return std::move(array_.owner);
  copy_with_numpy(array_.owner, pending_);
  return py::reinterpret_borrow<py::object>(pending_);
}

ops::Vector channel_vector(const Array& array, int64_t channels) {
  if (!array) return {};
  require(array.ndim == 1 && array.shape[0] == channels, "expected one value for each output channel");
  return {array.data, array.type, channels > 1 ? array.strides[0] : size_of(array.type)};
}

ops::ChannelQuantization channel_quantization(const Array& scales, const Array& zero_points, DType weights,
                                              int64_t channels) {
  const auto contiguous = [&](const Array& array, DType type) {
    const ops::Vector vector = channel_vector(array, channels);
    require(!array || (is_8bit(weights) && vector.type == type && vector.stride == size_of(type)),
            "expected contiguous float32 scales and int32 zero points, of 8-bit weights");
    return vector.data;
  };
  const ops::ChannelQuantization result{
      reinterpret_cast<const float*>(contiguous(scales, DType::f32)),
      reinterpret_cast<const std::int32_t*>(contiguous(zero_points, DType::i32))};
  for (int64_t channel = 0; zero_points && channel < channels; ++channel) {
    require(is_zero_point(result.zero_points[channel], weights), "a zero point is out of range");
  }
  return result;
}

void check_types(DType a, DType b, DType bias, DType residual, DType out, const Activation& activation) {
  const auto is_operand = [](DType type) { return is_float(type) || is_8bit(type); };
  const bool integer_sums = is_8bit(a) && is_8bit(b);
  if (out == DType::i32) {
    const bool clamps = activation.kind == ActivationKind::none || activation.kind == ActivationKind::clamp;
    require(integer_sums && bias == out && residual == out && clamps, "these types cannot give int32");
  } else {
    require(is_operand(a) && is_operand(b) && is_operand(residual) && is_operand(out) &&
                !(integer_sums && out == DType::f64),
            "these types cannot be combined");
  }
}

}  // namespace uif::bindings
