// Shares a loop among the threads, when it is long enough to repay waking them.
#pragma once

#include <algorithm>

#include "kernels/types.h"
#include "runtime/threads.h"

namespace uif::ops::tensor {

constexpr int64_t kFloat = sizeof(float);

inline int64_t pieces(int64_t size, int64_t piece) { return (size + piece - 1) / piece; }

// Calls body(first, end) on ranges that cover [0, count). Together they touch about `elements` elements.
template <class Body>
void split(int64_t count, int64_t elements, const Body& body) {
  constexpr int64_t kElementsPerThread = 16384, kTasksPerThread = 4;
  constexpr int64_t kUncheckedElements = 1 << 20;  // An interrupt waits for the end of a task.
  if (count == 0) return;
  const int64_t threads = std::clamp<int64_t>(elements / kElementsPerThread, 1, runtime::num_threads());
  const int64_t tasks = std::max(threads == 1 ? 1 : threads * kTasksPerThread, elements / kUncheckedElements);
  const int64_t share = tasks == 1 ? count : pieces(count, tasks);
  runtime::parallel_for(pieces(count, share), static_cast<int>(threads),
                        [&](int64_t task) { body(task * share, std::min(count, (task + 1) * share)); });
}

}  // namespace uif::ops::tensor
