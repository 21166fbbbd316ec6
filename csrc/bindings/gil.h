// Working without the GIL, while Python's signal handlers still run.
#pragma once

#include <Python.h>

#include "runtime/interrupt.h"

namespace uif::bindings {

// Finds out which thread runs Python's signal handlers. Call it once, at import.
void find_main_thread();

// A reference to a function of no arguments.
class TaskRef {
 public:
  template <class Task>
  explicit TaskRef(const Task& task)
      : task_(&task), call_([](const void* erased) { (*static_cast<const Task*>(erased))(); }) {}
  void operator()() const { call_(task_); }

 private:
  const void* task_;
  void (*call_)(const void*);
};

// Gives this thread a Python function of no arguments that raises to stop a call, or null for none. It takes
// over the reference, and returns the one that it held.
PyObject* exchange_own_check(PyObject* check);

// Runs `task` with the GIL released. runtime::check_interrupt() runs this thread's check, and on the main
// thread the signal handlers. What they raise comes out of here as pybind11::error_already_set.
void run_without_gil(TaskRef task);
void run_with_gil(TaskRef task);

// Runs `task` with the GIL, from inside a task of run_released, on the thread that called that. `task`
// returns nothing, and what it throws passes through. It may call operations of its own.
template <class Task>
void with_gil(const Task& task) {
  const auto call = [&task] { task(); };
  run_with_gil(TaskRef(call));
}

}  // namespace uif::bindings
