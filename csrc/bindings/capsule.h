// A C++ object in a Python capsule. T has a `kName`, by which the capsule is told from others.
#pragma once

#include <memory>

#include "bindings/calls.h"

namespace uif::bindings {

template <typename T>
py::object wrap(std::unique_ptr<T> contents) {
  PyObject* capsule = PyCapsule_New(contents.get(), T::kName, [](PyObject* object) {
    delete static_cast<T*>(PyCapsule_GetPointer(object, T::kName));
  });
  if (!capsule) throw py::error_already_set();
  static_cast<void>(contents.release());
  return py::reinterpret_steal<py::object>(capsule);
}

template <typename T>
const T& unwrap(PyObject* capsule) {
  const void* contents = PyCapsule_GetPointer(capsule, T::kName);
  if (!contents) throw py::error_already_set();
  return *static_cast<const T*>(contents);
}

}  // namespace uif::bindings
