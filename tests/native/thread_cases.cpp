// The pool and a shared layer under contention. The data is not atomic, so ThreadSanitizer sees a missing
// fence.
#include <chrono>
#include <future>
#include <thread>

#include "harness.h"
#include "ops/layer.h"
#include "runtime/threads.h"

namespace uif::testing {
namespace {

constexpr int kCallers = 4;

// Calls body(0), body(1), ... on as many threads, and passes on what they throw.
template <class Body>
void on_callers(int callers, Body body) {
  std::vector<std::future<void>> running;
  for (int caller = 0; caller < callers; ++caller)
    running.push_back(std::async(std::launch::async, body, caller));
  for (std::future<void>& caller : running) caller.get();
}

void each_task_runs_once(Random& random, bool nested) {
  const int64_t tasks = random.between(0, 70), inner = nested ? 3 : 1;
  const int threads = static_cast<int>(random.between(2, 6));
  std::vector<int> runs(tasks * inner);
  runtime::parallel_for(tasks, threads, [&](int64_t task) {
    if (task % 16 == 0) std::this_thread::yield();  // lets workers in, even on one core
    runtime::parallel_for(inner, threads, [&](int64_t part) { ++runs[task * inner + part]; });
  });
  if (runs != std::vector<int>(runs.size(), 1)) throw Failure("a task ran twice, or never");
}

void an_exception_reaches_the_caller() {
  try {
    runtime::parallel_for(40, 3, [](int64_t task) {
      if (task % 13 == 12) throw std::length_error("from a task");
    });
  } catch (const std::length_error&) {
    return;
  }
  throw Failure("a task's exception was lost");
}

class PoolCase : public Case {
 public:
  PoolCase(std::uint64_t seed, int callers) : seed_(seed), callers_(callers) {}
  std::string describe() const override { return std::to_string(callers_) + " callers of the pool"; }

  std::vector<std::byte> run() override {
    on_callers(callers_, [this](int caller) {
      Random random(seed_ + caller);
      for (int job = 0; job < 25; ++job) {
        each_task_runs_once(random, random.one_in(4));
        if (random.one_in(8)) an_exception_reaches_the_caller();
        // Around the moment at which workers stop spinning and go to sleep.
        if (random.one_in(4)) std::this_thread::sleep_for(std::chrono::microseconds(random.between(50, 400)));
      }
    });
    return {};
  }

 private:
  std::uint64_t seed_;
  int callers_;
};

// Every caller makes the layer's first call at once, each with its own image size and value.
class SharedLayerCase : public Case {
 public:
  explicit SharedLayerCase(ops::Algorithm algorithm) : algorithm_(algorithm) {}
  std::string describe() const override {
    return "algorithm " + std::to_string(static_cast<int>(algorithm_));
  }

  std::vector<std::byte> run() override {
    constexpr int64_t kChannels = 24;
    Random seeds(0);
    ops::LayerSpec spec;
    const Array weights = full(seeds, {kChannels, 1, 3, 3, kChannels}, 1);
    spec.weights = weights.view;
    spec.algorithm = algorithm_;
    const ops::Layer layer(spec);
    on_callers(kCallers, [&](int caller) {
      Random random(caller);
      const int64_t size = 20 + caller;
      const Array x = full(random, {1, 1, size + 2, size + 2, kChannels}, caller + 1);
      const Array out(random, DType::f32, {1, 1, size, size, kChannels});
      layer.run({x.view, {}, out.view});
      const double sum = 9.0 * kChannels * (caller + 1);
      expect_close(out, std::vector<double>(out.view.size(), sum),
                   std::vector<double>(out.view.size(), 2e-5 * sum));
    });
    return {};
  }

 private:
  static Array full(Random& random, const Shape& shape, double value) {
    Array array(random, DType::f32, shape);
    for (int64_t i = 0; i < array.view.size(); ++i) array.set(i, value);
    return array;
  }

  ops::Algorithm algorithm_;
};

std::unique_ptr<Case> pool(Random& random, int index) {
  return std::make_unique<PoolCase>(random.bits(), 1 + index % kCallers);
}

std::unique_ptr<Case> shared_layer(Random&, int index) {
  return std::make_unique<SharedLayerCase>(static_cast<ops::Algorithm>(index));
}

}  // namespace

std::vector<Suite> thread_suites() { return {{"pool", 12, pool}, {"shared-layer", 4, shared_layer}}; }

}  // namespace uif::testing
