// Runs independent tasks on the calling thread and a pool of workers.
#pragma once

#include <cstdint>

#include "runtime/interrupt.h"

namespace uif::runtime {

constexpr int kMaxThreads = 1024;

// How many threads an operation may use. The first call throws if UIF_NATIVE_NUM_THREADS is not a count.
int num_threads();
void set_num_threads(int threads);  // Throws std::invalid_argument outside 1..kMaxThreads.

// Overrides num_threads() on the calling thread alone, or with 0 no longer. Returns the override before.
int exchange_own_thread_count(int threads);

// While one that is `active` lives, its thread uses no others: for tasks that call whole operations.
class WorkAlone {
 public:
  explicit WorkAlone(bool active) : before_(active ? exchange_own_thread_count(1) : -1) {}
  WorkAlone(const WorkAlone&) = delete;
  WorkAlone& operator=(const WorkAlone&) = delete;
  ~WorkAlone() {
    if (before_ >= 0) exchange_own_thread_count(before_);
  }

 private:
  int before_;
};

using TaskFunction = void (*)(const void* context, int64_t task);
void run_on_pool(int64_t tasks, int threads, TaskFunction function, const void* context);

// Calls body(task) for each task in [0, tasks), on at most `threads` threads, the caller among them.
// Tasks must not wait for each other: any number of them may end up on one thread. The i-th thread
// starts on the i-th share of the tasks, in ascending order, so its data stays in its cache between calls.
// If a task throws, those not yet begun are skipped, the others stop at their next check_interrupt(), and
// the exception is rethrown here.
template <class F>
void parallel_for(int64_t tasks, int threads, F&& body) {
  if (threads <= 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; ++task) {
      check_interrupt();
      body(task);
    }
    return;
  }
  const auto call = [&body](int64_t task) { body(task); };
  using Call = decltype(call);
  run_on_pool(
      tasks, threads, [](const void* context, int64_t task) { (*static_cast<Call*>(context))(task); }, &call);
}

}  // namespace uif::runtime
