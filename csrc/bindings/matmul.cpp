#include "ops/matmul.h"

#include <algorithm>

#include "bindings/arrays.h"
#include "bindings/layers.h"

namespace uif::bindings {
namespace {

// What a product needs beyond two arrays of one floating-point type.
struct Types {
  py::handle dtype;
  Quantization a, residual, out;
  Array scales, zero_points;
};

Types read_types(py::handle tuple, const Array& a, const Array& residual) {
  const Arguments items = read_tuple(tuple, 6);
  return {items[0],
          read_quantization(items[1], a.type),
          read_quantization(items[2], residual.type),
          read_quantization(items[3], read_dtype(items[0])),
          input(items[4]),
          input(items[5])};
}

// Axes are counted back from the last, which is 1, as broadcasting aligns them.
int64_t size_at(const Array& array, int back) {
  return back <= array.ndim ? array.shape[array.ndim - back] : 1;
}
int64_t stride_at(const Array& array, int back) {
  return size_at(array, back) > 1 ? array.strides[array.ndim - back] : 0;
}

// An axis of size 1 gets the stride that makes the matrix look row-major.
ops::Matrix matrix(const Array& array, int64_t rows, int64_t row_stride, int64_t columns,
                   int64_t column_stride, Quantization quantization) {
  if (columns <= 1) column_stride = size_of(array.type);
  if (rows <= 1) row_stride = columns * column_stride;
  return {array.data, array.type, row_stride, column_stride, quantization};
}

}  // namespace

py::object matmul(Arguments arguments) {
  const bool plain = arguments[8] == Py_None;
  if (plain && !same_float_arrays(arguments[0], arguments[1])) {
    // Every call with other operands starts here, and a C++ exception would cost it microseconds.
    PyErr_SetString(PyExc_ValueError, "expected arrays of one floating-point type");
    return {};
  }
  const Array a = input(arguments[0]), b = input(arguments[1]);
  const Array bias = input(arguments[2]), residual = input(arguments[3]);
  require(a.ndim > 0 && b.ndim > 0, "operands need at least one axis");
  const Types types = plain ? Types{a.dtype(), {}, {}, {}, {}, {}} : read_types(arguments[8], a, residual);
  require(!plain || !residual || residual.type == a.type, "the residual has another type");
  require(!plain || !bias || (is_float(bias.type) && b.ndim > 1), "the bias needs converting");

  ops::Matmul call;
  const bool has_rows = a.ndim > 1, has_columns = b.ndim > 1;
  const int b_depth = has_columns ? 2 : 1;
  call.m = size_at(a, 2);
  call.k = size_at(a, 1);
  call.n = has_columns ? size_at(b, 1) : 1;
  require(size_at(b, b_depth) == call.k, "the inner sizes differ");
  if (arguments[4] != Py_None) call.activation = read_activation(arguments[4]);
  call.alpha = read_real(arguments[5]);
  call.beta = read_real(arguments[6]);
  if (bias) call.bias = channel_vector(bias, call.n);
  if (!plain) call.b_quantization = channel_quantization(types.scales, types.zero_points, b.type, call.n);
  const DType type = plain ? a.type : read_dtype(types.dtype);
  check_types(a.type, b.type, bias ? bias.type : type, residual ? residual.type : type, type,
              call.activation);

  py::ssize_t shape[kMaxDimensions];
  const int batch_axes = std::max({a.ndim, b.ndim, 2}) - 2;
  int ndim = 0;
  for (int back = batch_axes + 2; back > 2; --back) {
    const int64_t first = size_at(a, back), second = size_at(b, back);
    require(first == second || first == 1 || second == 1, "the batch axes do not broadcast");
    shape[ndim++] = first == 1 ? second : first;
  }
  if (has_rows) shape[ndim++] = call.m;
  if (has_columns) shape[ndim++] = call.n;
  require(residual.ndim <= ndim, "the residual has too many axes");
  for (int back = 1; back <= residual.ndim; ++back) {
    const int64_t size = size_at(residual, back);
    require(size == 1 || size == shape[ndim - back], "the residual does not broadcast to the result");
  }

  Output output(arguments[7], types.dtype, ndim, shape, {&a, &b, &bias, &types.scales, &types.zero_points},
                residual);
  const Array& out = output.array();
  const int64_t size = out.size();
  if (size == 0) return output.finish();

  const auto like_result = [&](const Array& array, Quantization quantization) {
    return matrix(array, call.m, stride_at(array, 1 + has_columns), call.n, stride_at(array, 1),
                  quantization);
  };
  call.a = matrix(a, call.m, stride_at(a, 2), call.k, stride_at(a, 1), types.a);
  call.b = matrix(b, call.k, stride_at(b, b_depth), call.n, stride_at(b, 1), {});
  call.out = like_result(out, types.out);
  if (residual && call.beta != 0) call.residual = like_result(residual, types.residual);
  for (int axis = 0; axis < batch_axes; ++axis) {
    if (shape[axis] == 1) continue;
    const int back = batch_axes + 2 - axis;
    call.batch.push_back({shape[axis], stride_at(a, back), stride_at(b, back),
                          call.residual.data ? stride_at(residual, ndim - axis) : 0, out.strides[axis]});
  }
  const double work = static_cast<double>(size) * (static_cast<double>(call.k) + kElementWork);
  require(work < 0x1p60, "the product is too large");
  run_released(work, [&] { ops::matmul(call); });
  return output.finish();
}

namespace {

// Set once, at import, and never freed.
PyObject* general_matmul = nullptr;
PyObject* one = nullptr;

// Runs matmul(a, b) and matmul(a, b, out=out) on floats, and passes on the rest and whatever is refused.
PyObject* public_matmul(PyObject*, Arguments arguments, py::ssize_t count, PyObject* keywords) {
  const bool has_out = keywords && PyTuple_GET_SIZE(keywords) == 1 &&
                       PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, 0), "out") == 0;
  if (count == 2 && (!keywords || has_out)) {
    PyObject* const none = Py_None;
    PyObject* const all[] = {
        arguments[0], arguments[1], none, none, none, one, one, has_out ? arguments[2] : none, none};
    PyObject* result = fastcall<matmul, 9>(nullptr, all, 9);
    if (result || !PyErr_ExceptionMatches(PyExc_ValueError)) return result;
    PyErr_Clear();
  }
  return PyObject_Vectorcall(general_matmul, arguments, static_cast<size_t>(count), keywords);
}

}  // namespace

py::object matmul_shortcut(Arguments arguments) {
  static PyMethodDef definition{"matmul",
                                reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(public_matmul)),
                                METH_FASTCALL | METH_KEYWORDS, nullptr};
  const char* doc = PyUnicode_AsUTF8AndSize(arguments[1], nullptr);
  if (!doc) return {};
  Py_INCREF(arguments[1]);
  definition.ml_doc = doc;
  general_matmul = Py_NewRef(arguments[0]);
  one = py::float_(1.0).release().ptr();
  return py::reinterpret_steal<py::object>(PyCFunction_New(&definition, nullptr));
}

}  // namespace uif::bindings
