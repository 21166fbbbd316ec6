#pragma once

#include <Python.h>

namespace uif::bindings {

// PyEval_RestoreThread, except that a daemon thread that outlives the interpreter sleeps for good. Before
// 3.14, Python ends it with pthread_exit, and unwinding through our frames would abort the process.
void take_gil(PyThreadState* state);

}  // namespace uif::bindings
