// Without this macro glibc reaches a cleanup handler by longjmp, which needs no C++ runtime. A wheel's own
// runtime cannot take part in an unwinding that the system's has begun.
#undef __EXCEPTIONS

#include "bindings/take_gil.h"

#ifndef _WIN32
#include <pthread.h>
#include <unistd.h>
#endif

namespace uif::bindings {

#ifdef _WIN32
void take_gil(PyThreadState* state) { PyEval_RestoreThread(state); }
#else
static void sleep_for_good(void*) {
  for (;;) pause();
}

void take_gil(PyThreadState* state) {
  pthread_cleanup_push(sleep_for_good, nullptr);
  PyEval_RestoreThread(state);
  pthread_cleanup_pop(0);
}
#endif

}  // namespace uif::bindings
