// What the operations rely on in the pool and the memory classes, and Python cannot observe.
#include <atomic>
#include <cfenv>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

#define EXPECT(condition) ((condition) ? void() : (std::printf("failed: %s\n", #condition), std::exit(1)))

namespace {

using namespace uif::runtime;

void wait_for(const std::atomic<int>& counter, int value) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (counter < value) {
    EXPECT(std::chrono::steady_clock::now() < deadline);
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

template <class Action>
bool runs_out_of_memory(Action action) {
  try {
    action();
  } catch (const std::bad_alloc&) {
    return true;
  }
  return false;
}

// Each task waits for all the others, so every worker must have woken, however long it slept.
void float_mode() {
  constexpr int threads = 7;
  for (const int rounding : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(rounding);
    std::atomic<int> arrived{0};
    parallel_for(threads, threads, [&](int64_t) {
      volatile float one = 1, tiny = 1e-20f;
      EXPECT((one + tiny > one) == (rounding == FE_UPWARD));
      ++arrived;
      wait_for(arrived, threads);
    });
    EXPECT(std::fegetround() == rounding);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// Workers left awake by a wide job must stay out of a narrow one.
void thread_limit() {
  for (int job = 0; job < 60; ++job) {
    const size_t threads = job % 2 ? 2 : 6;
    std::mutex mutex;
    std::set<std::thread::id> seen;
    parallel_for(24, static_cast<int>(threads), [&](int64_t) {
      std::this_thread::sleep_for(std::chrono::microseconds(10));
      const std::lock_guard<std::mutex> lock(mutex);
      seen.insert(std::this_thread::get_id());
    });
    EXPECT(seen.size() <= threads);
  }
}

// While the caller is stuck in task 0, the worker does its own half upwards and the caller's downwards.
void stealing() {
  std::atomic<int> caller_started{0}, done{0};
  std::vector<int64_t> order;
  parallel_for(8, 2, [&](int64_t task) {
    if (task == 0) {
      ++caller_started;
      return wait_for(done, 7);
    }
    wait_for(caller_started, 1);
    order.push_back(task);
    ++done;
  });
  EXPECT((order == std::vector<int64_t>{4, 5, 6, 7, 3, 2, 1}));
}

void fill_nested_frames(int depth, size_t bytes) {
  Scratch frame;
  std::byte* memory = frame.take(bytes);
  EXPECT(memory && reinterpret_cast<uintptr_t>(memory) % 64 == 0);
  std::memset(memory, depth, bytes);
  if (depth > 0) {
    fill_nested_frames(depth - 1, 3 * bytes + 1);
    fill_nested_frames(depth - 1, bytes / 2);
  }
  EXPECT(std::vector<std::byte>(memory, memory + bytes) == std::vector(bytes, std::byte(depth)));
}

void scratch() {
  for (const size_t bytes : {0, 1000, 30000, 1000}) fill_nested_frames(4, bytes);
  EXPECT(runs_out_of_memory([] { Scratch().take(SIZE_MAX - 3); }));
  EXPECT(runs_out_of_memory([] { Scratch().take(size_t{1} << 60); }));
  fill_nested_frames(4, 30000);

  // Once it has grown, the same memory comes back.
  Scratch().take(1)[0] = std::byte{42};
  Scratch frame;
  std::byte* first = frame.take(100000);
  EXPECT(first[0] == std::byte{42} && frame.take(1 << 20) - first < 101000);
}

void buffer() {
  Buffer large(3 << 20), small(1);
  EXPECT(reinterpret_cast<uintptr_t>(small.data()) % 64 == 0);
  std::byte* memory = large.data();
  small = std::move(large);
  EXPECT(small.data() == memory && small.size() == 3 << 20 && !large.data());
  EXPECT(runs_out_of_memory([] { Buffer{SIZE_MAX}; }));
}

}  // namespace

int main(int, char** arguments) {
  const std::map<std::string, void (*)()> contracts = {{"float_mode", float_mode},
                                                       {"thread_limit", thread_limit},
                                                       {"stealing", stealing},
                                                       {"scratch", scratch},
                                                       {"buffer", buffer}};
  contracts.at(arguments[1])();
  std::puts("ok");
}
