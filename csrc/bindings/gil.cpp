#include "bindings/gil.h"

#include <pybind11/pybind11.h>

#include <atomic>
#include <exception>
#include <utility>

#include "bindings/take_gil.h"
#include "runtime/thread_platform.h"

namespace uif::bindings {
namespace {

std::atomic<unsigned long> main_thread{0};
// Not null while this thread has given up the GIL in run_without_gil.
thread_local PyThreadState* released = nullptr;
thread_local PyObject* own_check = nullptr;

void release() { released = PyEval_SaveThread(); }
void take_back() { take_gil(std::exchange(released, nullptr)); }

void note_main_thread() { main_thread.store(PyThread_get_thread_ident(), std::memory_order_relaxed); }

bool own_check_raises() {
  PyObject* const result = PyObject_CallNoArgs(own_check);
  Py_XDECREF(result);
  return result == nullptr;
}

// What they raise stays in the thread's state until the call has unwound.
bool run_handlers_and_check() {
  take_back();
  const bool raised = PyErr_CheckSignals() != 0 || (own_check && own_check_raises());
  release();
  return raised;
}

// The GIL changes hands outside any unwinding, since taking it may never return.
std::exception_ptr attempt(TaskRef task) {
  try {
    task();
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

}  // namespace

void find_main_thread() {
  // Python makes pending calls on its main thread alone, whichever one imports us.
  const auto pending = [](void*) {
    note_main_thread();
    return 0;
  };
  if (Py_AddPendingCall(pending, nullptr) != 0) note_main_thread();
  runtime::call_in_forked_child(note_main_thread);
}

PyObject* exchange_own_check(PyObject* check) { return std::exchange(own_check, check); }

void run_without_gil(TaskRef task) {
  const bool is_main = PyThread_get_thread_ident() == main_thread.load(std::memory_order_relaxed);
  const runtime::InterruptWatch watch(is_main || own_check ? run_handlers_and_check : nullptr);
  release();
  const std::exception_ptr error = attempt(task);
  take_back();
  if (watch.has_stopped()) throw pybind11::error_already_set();
  if (error) std::rethrow_exception(error);
}

void run_with_gil(TaskRef task) {
  if (!released) return task();
  const runtime::InterruptWatch unwatched(nullptr);  // Python runs its handlers itself.
  take_back();
  const std::exception_ptr error = attempt(task);
  release();
  if (error) std::rethrow_exception(error);
}

}  // namespace uif::bindings
