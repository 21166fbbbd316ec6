#include "runtime/interrupt.h"

#include <algorithm>
#include <utility>

#include "runtime/thread_platform.h"

namespace uif::runtime {
namespace {

// A poll may have to wait for a lock, such as the GIL. Polls that do are spaced out, so that they take about
// a twentieth of the time.
constexpr int64_t kShortestGap = 50, kLongestGap = 150, kGapsAPoll = 20;

struct Reasons {
  InterruptWatch* watch = nullptr;
  const std::atomic<bool>* job_failed = nullptr;
};
thread_local Reasons reasons;

}  // namespace

InterruptWatch::InterruptWatch(Poll poll)
    : poll_(poll),
      due_(poll ? coarse_milliseconds() + kShortestGap : 0),
      outer_watch_(std::exchange(reasons.watch, poll ? this : nullptr)),
      outer_job_(std::exchange(reasons.job_failed, nullptr)) {}

InterruptWatch::~InterruptWatch() { reasons = {outer_watch_, outer_job_}; }

bool InterruptWatch::should_stop() {
  const int64_t start = coarse_milliseconds();
  if (has_stopped_ || start < due_) return has_stopped_;
  const InterruptWatch unwatched(nullptr);
  has_stopped_ = poll_();
  const int64_t end = coarse_milliseconds();
  due_ = end + std::clamp((end - start) * kGapsAPoll, kShortestGap, kLongestGap);
  return has_stopped_;
}

void check_interrupt() {
  const Reasons own = reasons;
  if ((own.watch && own.watch->should_stop()) ||
      (own.job_failed && own.job_failed->load(std::memory_order_relaxed))) {
    throw Interrupted();
  }
}

void stop_with_job(const std::atomic<bool>* failed) { reasons.job_failed = failed; }

bool is_watched() { return reasons.watch != nullptr; }

}  // namespace uif::runtime
