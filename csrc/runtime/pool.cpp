// The pool runs one job at a time. Each thread has a seat holding its share of the tasks; it takes them from
// the front, then steals from the back of the others'. A job ends when its tasks have, so a worker that is
// asleep, descheduled or was never started delays nobody.
//
// All of a job's state lives in the pool, which is never freed, and a worker reads it only after claiming a
// task. That task keeps the job alive, so a worker that arrives late can do no harm.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <new>
#include <stdexcept>
#include <thread>
#include <utility>

#include "runtime/thread_platform.h"
#include "runtime/threads.h"

namespace uif::runtime {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::microseconds kSpinTime{100};
constexpr std::chrono::microseconds kLongestSpin{2000};  // While the job's last tasks are running.
constexpr std::chrono::milliseconds kNap{10};            // Of a caller that has interrupts to look for.
constexpr size_t kLine = 128;                            // Processors fetch cache lines in pairs.

// The tasks [begin, end) of a job for `threads` threads, in one word so that a claim is one exchange.
struct Share {
  static constexpr int kBits = 26;
  static constexpr int64_t kMostTasks = (int64_t{1} << kBits) - 1;
  static constexpr uint64_t kOneFromFront = 1, kOneFromBack = ~(uint64_t{1} << kBits) + 1;
  uint64_t word;

  static Share of(int64_t begin, int64_t end, int64_t threads) {
    return {static_cast<uint64_t>(begin | end << kBits | threads << 2 * kBits)};
  }
  int64_t begin() const { return static_cast<int64_t>(word) & kMostTasks; }
  int64_t end() const { return static_cast<int64_t>(word >> kBits) & kMostTasks; }
  int threads() const { return static_cast<int>(word >> 2 * kBits); }
  bool empty() const { return begin() == end(); }
};

// Polls for about kSpinTime, and says whether `ready` came true.
template <class Ready>
bool spin(Ready ready) {
  Clock::time_point start;
  for (int round = 0;; ++round) {
    for (int poll = 0; poll < 64; ++poll) {
      if (ready()) return true;
      spin_pause();
    }
    const Clock::time_point now = Clock::now();
    if (round == 0) start = now;
    if (now - start < kSpinTime) continue;
    std::this_thread::yield();  // The thread that we wait for may need this very core.
    return false;
  }
}

// Lets one thread sleep. The sleeper announces itself and then tests its condition; the waker makes that
// true and then looks for a sleeper. With sequentially consistent accesses one of them sees the other.
class Bed {
 public:
  template <class Ready>
  void sleep_unless(Ready ready) {
    std::unique_lock<std::mutex> lock(mutex_);
    occupied_.store(true);
    if (ready()) occupied_.store(false);
    alarm_.wait(lock, [this] { return !occupied_.load(); });
  }

  // The same, for no longer than kNap.
  template <class Ready>
  void nap_unless(Ready ready) {
    std::unique_lock<std::mutex> lock(mutex_);
    occupied_.store(true);
    if (!ready()) alarm_.wait_for(lock, kNap, [this] { return !occupied_.load(); });
    occupied_.store(false);
  }

  void wake() {
    if (!occupied_.load() || !occupied_.exchange(false)) return;
    mutex_.lock();  // Waits until the sleeper is inside wait().
    mutex_.unlock();
    alarm_.notify_one();
  }

 private:
  std::atomic<bool> occupied_{false};
  std::mutex mutex_;
  std::condition_variable alarm_;
};

class Pool;

struct Seat {
  alignas(kLine) std::atomic<uint64_t> share{0};
  alignas(kLine) Bed bed;
  Pool* pool = nullptr;
  int index = 0;

  void run();
};

struct Job {
  TaskFunction function;
  const void* context;
  int64_t first_task;
  uint64_t float_mode;
};

class Pool {
 public:
  Pool() { seats_[0] = &caller_; }

  bool try_acquire() { return !busy_.load(std::memory_order_relaxed) && !busy_.exchange(true); }

  // Runs a job and releases the pool.
  void run(const Job& job, int64_t tasks, int threads) {
    threads = hire(threads);
    job_ = job;
    unfinished_.store(tasks, std::memory_order_relaxed);
    for (int i = threads - 1; i >= 0; --i) {
      const Share share = Share::of(tasks * i / threads, tasks * (i + 1) / threads, threads);
      // The last store also keeps the look for sleepers from passing any of them.
      if (i == 0) {
        caller_.share.store(share.word);
      } else {
        seats_[i]->share.store(share.word, std::memory_order_release);
      }
    }
    stop_with_job(&failed_);
    work(caller_, threads);
    wait_for_workers();
    stop_with_job(nullptr);

    if (abandoned_)
      throw std::runtime_error(
          "a signal handler forked during this call, and the threads that had part of its work stayed in the "
          "parent; call it again");
    std::exception_ptr error;
    if (failed_.load(std::memory_order_relaxed)) {
      error = std::exchange(error_, nullptr);
      failed_.store(false, std::memory_order_relaxed);
    }
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
  }

  // In a forked child. If a signal handler forked, this thread may be in the middle of a job.
  void abandon() {
    abandoned_ = true;
    failed_.store(true);
  }

  [[noreturn]] void serve(Seat& seat) {
    stop_with_job(&failed_);
    const auto has_tasks = [&seat] { return !Share{seat.share.load()}.empty(); };
    for (;;) {
      // The next job tends to follow this one closely, so the spin is counted from this one's end.
      for (auto spun = kSpinTime;; spun += kSpinTime) {
        const bool job_running = unfinished_.load(std::memory_order_relaxed) != 0;
        if (spin(has_tasks)) break;
        if (job_running && spun < kLongestSpin) continue;
        seat.bed.sleep_unless(has_tasks);
        break;
      }
      work(seat, Share{seat.share.load(std::memory_order_acquire)}.threads());
    }
  }

 private:
  // Starts workers until there are `wanted` threads or the system refuses, and returns how many to use.
  int hire(int wanted) {
    if (hired_ >= wanted || Clock::now() < next_attempt_) return std::min(hired_, wanted);
    for (; hired_ < wanted; ++hired_) {
      Seat* seat = new (std::nothrow) Seat;
      if (seat) {
        seat->pool = this;
        seat->index = hired_;
      }
      if (!seat || !start_thread(seat)) {
        delete seat;
        next_attempt_ = Clock::now() + std::chrono::seconds(1);
        break;
      }
      seats_[hired_] = seat;
    }
    return hired_;
  }

  void wait_for_workers() {
    const auto finished = [this] { return unfinished_.load() == 0 || abandoned_; };
    for (auto spun = kSpinTime; !spin(finished); spun += kSpinTime) {
      if (spun < kLongestSpin) continue;
      while (is_watched() && !failed_.load() && !finished()) {
        caller_.bed.nap_unless(finished);
        attempt(check_interrupt);
      }
      if (!finished()) caller_.bed.sleep_unless(finished);
    }
  }

  void work(Seat& seat, int threads) {
    // Waking costs a system call each, so it spreads down a tree.
    for (int child = 2 * seat.index + 1; child <= 2 * seat.index + 2 && child < threads; ++child) {
      seats_[child]->bed.wake();
    }
    for (int step = 0; step < threads; ++step) drain(*seats_[(seat.index + step) % threads], seat.index);
  }

  void drain(Seat& seat, int thread) {
    const bool own = seat.index == thread;
    int64_t done = 0;
    Share share{seat.share.load(std::memory_order_relaxed)};
    while (!share.empty() && thread < share.threads()) {
      const uint64_t rest = share.word + (own ? Share::kOneFromFront : Share::kOneFromBack);
      if (!seat.share.compare_exchange_weak(share.word, rest, std::memory_order_acquire)) continue;
      if (done++ == 0 && thread != 0 && float_mode() != job_.float_mode) set_float_mode(job_.float_mode);
      execute(own ? share.begin() : share.end() - 1);
      share.word = seat.share.load(std::memory_order_relaxed);
    }
    if (done > 0 && unfinished_.fetch_sub(done) == done && thread != 0) caller_.bed.wake();
  }

  void execute(int64_t task) {
    if (failed_.load(std::memory_order_relaxed)) return;
    attempt([&] {
      check_interrupt();
      job_.function(job_.context, job_.first_task + task);
    });
  }

  // The first exception is the job's. Any that it causes in other tasks come later, and are dropped.
  template <class Action>
  void attempt(Action action) {
    try {
      action();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  // Only the thread that holds the pool uses these.
  alignas(kLine) std::atomic<bool> busy_{false};
  int hired_ = 1;
  bool abandoned_ = false;
  Clock::time_point next_attempt_;

  alignas(kLine) Job job_{};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
  alignas(kLine) std::atomic<int64_t> unfinished_{0};
  Seat caller_;
  Seat* seats_[kMaxThreads] = {};
};

void Seat::run() { pool->serve(*this); }

std::atomic<Pool*> the_pool{nullptr};

// A forked child has none of the workers, and their locks may be held: it abandons the pool for a new one.
// Nothing here takes a lock, as a fork may come at any moment. Null if there is no memory for a pool.
Pool* shared_pool() {
  Pool* pool = the_pool.load(std::memory_order_acquire);
  if (pool) return pool;
  const auto abandon = [] {
    if (Pool* inherited = the_pool.exchange(nullptr)) inherited->abandon();
  };
  if (!call_in_forked_child(abandon)) return nullptr;
  Pool* fresh = new (std::nothrow) Pool;
  if (the_pool.compare_exchange_strong(pool, fresh)) return fresh;
  delete fresh;
  return pool;
}

}  // namespace

// While the pool is busy, with another caller's job or the one that this call is nested in, the caller works
// alone, and looks again after each task.
void run_on_pool(int64_t tasks, int threads, TaskFunction function, const void* context) {
  for (int64_t next = 0; next < tasks;) {
    check_interrupt();
    Pool* pool = shared_pool();  // After the check, which may fork.
    const int64_t count = std::min(tasks - next, Share::kMostTasks);
    if (count > 1 && threads > 1 && pool && pool->try_acquire()) {
      const auto useful = static_cast<int>(std::min<int64_t>({count, threads, kMaxThreads}));
      pool->run({function, context, next, float_mode()}, count, useful);
      next += count;
    } else {
      function(context, next++);
    }
  }
}

}  // namespace uif::runtime
