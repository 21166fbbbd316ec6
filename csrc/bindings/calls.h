// Functions called straight from the interpreter: pybind11's dispatch costs more than a small product.
//
// They check all that memory safety needs and refuse the rest with a terse ValueError, before writing
// anything. Those named try_ take a user's arguments unchecked, and return None where the Python layer has
// something to convert or explain.
#pragma once

#include <pybind11/pybind11.h>

#include <string>
#include <vector>

#include "bindings/gil.h"
#include "kernels/types.h"

namespace uif::bindings {

namespace py = pybind11;

using Arguments = PyObject* const*;

[[noreturn]] void refuse(const char* message);
inline void require(bool condition, const char* message) {
  if (!condition) refuse(message);
}

int64_t read_integer(py::handle object);
double read_real(py::handle object);
std::string read_text(py::handle object);
std::vector<int64_t> read_integers(py::handle tuple);
Arguments read_tuple(py::handle tuple, py::ssize_t size);
// The position of a string among `names`.
int read_choice(py::handle object, std::initializer_list<const char*> names);
// None, or (kind, alpha, beta).
Activation read_activation(py::handle object);
// None, or the (scale, zero point) of values of this type.
Quantization read_quantization(py::handle object, DType type);
bool is_zero_point(int64_t value, DType type);

// Runs `task` without the GIL if `work`, in multiply-adds, is worth the wait to get it back. Ctrl-C
// can then stop it: see gil.h.
template <typename Task>
void run_released(double work, const Task& task) {
  constexpr double kRealWork = 3e5;
  if (work < kRealWork) return task();
  const auto call = [&task] { task(); };
  run_without_gil(TaskRef(call));
}
// What moving one element costs, in multiply-adds.
constexpr double kElementWork = 8;

void raise_current_exception();

template <py::object (*function)(Arguments), py::ssize_t count>
PyObject* fastcall(PyObject*, Arguments arguments, py::ssize_t given) {
  if (given != count) return PyErr_Format(PyExc_TypeError, "takes %zd arguments, not %zd", count, given);
  try {
    return function(arguments).release().ptr();
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

// A row of a method table. `function` may also set a Python error and return a null object.
template <py::object (*function)(Arguments), py::ssize_t count>
PyMethodDef method(const char* name, const char* doc) {
  auto* untyped = reinterpret_cast<void (*)()>(fastcall<function, count>);
  return {name, reinterpret_cast<PyCFunction>(untyped), METH_FASTCALL, doc};
}
// The table is static, and ends with an empty row.
void add_methods(py::module_& module, PyMethodDef* methods);

}  // namespace uif::bindings
