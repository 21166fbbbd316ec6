#include "bindings/tensors.h"

#include <pybind11/numpy.h>

#include "bindings/capsule.h"
#include "bindings/layers.h"
#include "program/moves.h"

namespace uif::bindings {
namespace {

using Api = py::detail::npy_api;
using ops::tensor::kTypes;
using program::Parameter;
using program::Tensor;
using program::Type;

constexpr int kHalfNumber = 23;  // NumPy's NPY_HALF
constexpr int kNumbers[] = {Api::NPY_BOOL_,   Api::NPY_INT8_,  Api::NPY_UINT8_,  Api::NPY_INT16_,
                            Api::NPY_UINT16_, Api::NPY_INT32_, Api::NPY_UINT32_, Api::NPY_INT64_,
                            Api::NPY_UINT64_, kHalfNumber,     Api::NPY_FLOAT_,  Api::NPY_DOUBLE_};
static_assert(std::size(kNumbers) == std::size(kTypes));

struct Owner {
  static constexpr const char* kName = "uif_native.result";
  runtime::Buffer buffer;
};

std::optional<Type> type_of(py::handle dtype) {
  const auto* descriptor = py::detail::array_descriptor_proxy(dtype.ptr());
  if (descriptor->type_num > kHalfNumber || descriptor->byteorder == (PY_LITTLE_ENDIAN ? '>' : '<'))
    return std::nullopt;
  const py::ssize_t size = py::reinterpret_borrow<py::dtype>(dtype).itemsize();
  for (const auto& each : kTypes) {
    if (each.kind == descriptor->kind && each.size == size) return static_cast<Type>(&each - kTypes);
  }
  return std::nullopt;
}

// Calls function(*inputs) on copies, which it may keep, and gives the array or arrays that it returns.
void call_host(py::handle function, program::Run& run) {
  with_gil([&] {
    py::tuple arguments(run.inputs());
    for (int i = 0; i < run.inputs(); ++i)
      arguments[i] = run.optional(i) ? view_of(run.input(i), py::none(), false).attr("copy")() : py::none();
    py::object result;
    try {
      result = function(*arguments);
    } catch (py::error_already_set& error) {
      if (!error.matches(PyExc_ValueError)) throw;
      program::fail({std::string(py::str(error.value()))});
    }
    const py::tuple results = PyTuple_Check(result.ptr()) ? py::tuple(result) : py::make_tuple(result);
    if (results.size() < static_cast<size_t>(run.outputs()))
      program::fail({"the function gave too few arrays"});
    for (int i = 0; i < run.outputs(); ++i) {
      const std::optional<Tensor> tensor = borrow_tensor(results[i]);
      if (!tensor) program::fail({"the function must return arrays of numbers"});
      const auto role = i ? program::Role::temporary : program::Role::dense_result;
      run.give(copy(run, *tensor, run.allocate(role, tensor->type, tensor->shape)), i);
    }
  });
}

Parameter::Items read_items(py::handle values, py::handle names, std::vector<py::object>& owners) {
  Parameter::Items items;
  items.values.reserve(py::len(values));
  for (const py::handle value : values) items.values.push_back(read_parameter(value, owners));
  if (!names) return items;
  items.names.reserve(items.values.size());
  for (const py::handle name : names) items.names.push_back(py::reinterpret_borrow<py::str>(name));
  require(items.names.size() == items.values.size(), "each field needs a name");
  return items;
}

Parameter::Value read_value(py::handle object, std::vector<py::object>& owners) {
  PyObject* const raw = object.ptr();
  if (object.is_none()) return {};
  if (PyLong_Check(raw)) return read_integer(object);
  if (PyFloat_Check(raw)) return read_real(object);
  if (PyUnicode_Check(raw)) return std::string(py::reinterpret_borrow<py::str>(object));
  if (PyList_Check(raw) || PyTuple_CheckExact(raw)) return read_items(object, {}, owners);
  if (PyTuple_Check(raw)) return read_items(object, object.attr("_fields"), owners);
  if (PyDict_Check(raw))
    return read_items(py::reinterpret_steal<py::list>(PyDict_Values(raw)), object, owners);
  if (Api::get().PyArrayDescr_Check_(raw)) {
    const std::optional<Type> type = type_of(object);
    require(type.has_value(), "unsupported element type");
    return *type;
  }
  owners.push_back(py::reinterpret_borrow<py::object>(object));
  if (std::optional<Tensor> tensor = borrow_tensor(object)) return *std::move(tensor);
  if (const ops::Layer* layer = packed_layer(object)) return layer;
  require(PyCallable_Check(raw),
          "a step's parameter must be plain data, an aligned array, a layer or a function");
  return program::Work([object](program::Run& run) { call_host(object, run); });
}

}  // namespace

std::optional<Tensor> borrow_tensor(py::handle object) {
  if (!Api::get().PyArray_Check_(object.ptr())) return std::nullopt;
  const auto* array = py::detail::array_proxy(object.ptr());
  const std::optional<Type> type = type_of(array->descr);
  if (!type || !(array->flags & Api::NPY_ARRAY_ALIGNED_)) return std::nullopt;
  return Tensor{*type,
                {array->dimensions, array->dimensions + array->nd},
                {array->strides, array->strides + array->nd},
                reinterpret_cast<std::byte*>(array->data),
                0,
                {}};
}

py::object view_of(const Tensor& tensor, py::handle owner, bool writeable) {
  using Numbers = ops::SmallVector<py::ssize_t, 8>;
  const Numbers shape(tensor.shape.begin(), tensor.shape.end());
  const Numbers strides(tensor.strides.begin(), tensor.strides.end());
  const Api& api = Api::get();
  auto array = py::reinterpret_steal<py::object>(api.PyArray_NewFromDescr_(
      api.PyArray_Type_, api.PyArray_DescrFromType_(kNumbers[static_cast<int>(tensor.type)]), tensor.rank(),
      shape.begin(), tensor.size() ? strides.begin() : nullptr, tensor.data(),
      writeable ? Api::NPY_ARRAY_WRITEABLE_ : 0, nullptr));
  if (!array || api.PyArray_SetBaseObject_(array.ptr(), owner.inc_ref().ptr()) < 0)
    throw py::error_already_set();
  return array;
}

py::object to_array(program::Program::Result result, py::handle owner_of_constants) {
  if (!result.buffer.data()) return view_of(result.tensor, owner_of_constants, false);
  return view_of(result.tensor, wrap(std::make_unique<Owner>(Owner{std::move(result.buffer)})), true);
}

Parameter read_parameter(py::handle object, std::vector<py::object>& owners) {
  if (Py_EnterRecursiveCall(" while reading a program")) throw py::error_already_set();
  struct Leave {
    ~Leave() { Py_LeaveRecursiveCall(); }
  } leave;
  return Parameter(read_value(object, owners));
}

}  // namespace uif::bindings
