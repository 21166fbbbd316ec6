// NumPy arrays as a program's tensors, and Python's data as its parameters.
#pragma once

#include "bindings/calls.h"
#include "program/program.h"

namespace uif::bindings {

// Nothing unless it is an aligned array, in the machine's byte order, of a type that programs have.
std::optional<program::Tensor> borrow_tensor(py::handle object);
// An array on a tensor's memory, which `owner` keeps alive.
py::object view_of(const program::Tensor& tensor, py::handle owner, bool writeable);
py::object to_array(program::Program::Result result, py::handle owner_of_constants);

// What the result borrows is added to `owners`.
program::Parameter read_parameter(py::handle object, std::vector<py::object>& owners);

}  // namespace uif::bindings
