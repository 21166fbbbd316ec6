// Stopping a long call early, as for Ctrl-C. Every loop that can run for long calls check_interrupt(), at
// least every few tens of milliseconds; parallel_for does so before each task.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

namespace uif::runtime {

struct Interrupted : std::exception {
  const char* what() const noexcept override { return "the call was interrupted"; }
};

// Throws Interrupted if the call that this thread works for should stop. It takes a few nanoseconds, but now
// and then it runs the watch's `poll`, which may do anything: call an operation, or fork.
void check_interrupt();

// Says whether to stop. It must not throw.
using Poll = bool (*)();

// While one lives, check_interrupt() on its thread calls `poll` a few times a second, until that says to
// stop. It hides any outer watch and job, so with a null `poll` nothing stops the calls made under it.
class InterruptWatch {
 public:
  explicit InterruptWatch(Poll poll);
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();

  bool has_stopped() const { return has_stopped_; }
  // Polls if that is due, and returns has_stopped().
  bool should_stop();

 private:
  Poll poll_;
  int64_t due_;  // in milliseconds
  bool has_stopped_ = false;
  InterruptWatch* outer_watch_;
  const std::atomic<bool>* outer_job_;
};

// For the pool: this thread's checks also throw once `*failed` is true. Null undoes that.
void stop_with_job(const std::atomic<bool>* failed);
bool is_watched();

}  // namespace uif::runtime
