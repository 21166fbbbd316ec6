#include "ops/conv/convolution.h"

#include <chrono>
#include <cstdio>
#include <limits>
#include <stdexcept>

#include "ops/engine.h"
#include "runtime/registry.h"

namespace uif::ops {
namespace {

Methods methods_for(const Job& job, Algorithm algorithm) {
  Methods methods;
  if (algorithm == Algorithm::winograd) {
    if (const char* obstacle = winograd_obstacle(job)) {
      throw std::invalid_argument(std::string("algorithm='winograd' needs ") + obstacle +
                                  "; use algorithm='auto'");
    }
  } else {
    offer_direct(job, methods);
    offer_depthwise(job, methods);
  }
  if (algorithm != Algorithm::direct) offer_winograd(job, algorithm == Algorithm::winograd, methods);
  return methods;
}

const Method& cheapest(Methods& methods) {
  return *std::min_element(methods.begin(), methods.end(),
                           [](const Method& a, const Method& b) { return a.cycles < b.cycles; });
}

std::string form_name(const kernels::WinogradKernels* form) {
  if (!form) return "";
  char name[32];
  if (form->height.taps == 1) {
    std::snprintf(name, sizeof name, "F(%d,%d)", form->width.outputs, form->width.taps);
  } else {
    std::snprintf(name, sizeof name, "F(%dx%d,%dx%d)", form->height.outputs, form->width.outputs,
                  form->height.taps, form->width.taps);
  }
  return name;
}

std::uint64_t hash_of(const Job& job) {
  std::uint64_t hash = reinterpret_cast<std::uintptr_t>(&job.table);
  const auto mix = [&hash](auto value) {
    hash = (hash ^ static_cast<std::uint64_t>(value)) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  };
  for (const View* view : {&job.call.x, &job.call.out}) {
    mix(view->type);
    for (const int64_t size : view->shape) mix(size);
  }
  return hash << 8;
}

}  // namespace

Convolution::Convolution(const Geometry& geometry, const PlainFilters& plain, const std::int32_t* zero_points)
    : geometry_(geometry), filters_(runtime::active_kernels(), geometry, plain, zero_points) {}

Job Convolution::make_job(const LayerTerms& terms, const LayerCall& call) const {
  const kernels::KernelTable& table = runtime::active_kernels();
  const OperandTypes types{call.x.type, filters_.type(), call.out.type, filters_.fits_int8(),
                           geometry_.run() % 2 == 0};
  const double scale = is_8bit(call.x.type) ? call.x.quantization.scale : 1;
  const kernels::Engine* engine = &choose_engine(table, types);
  // With few rows memory is the limit, and spills only add to it.
  if (engine == &table.i16 && call.out.pixels() >= 8 && filters_.suits(table, table.i8_pairs))
    engine = &table.i8_pairs;
  return {table,
          *engine,
          geometry_,
          filters_,
          call,
          {geometry_.groups * geometry_.filters, scale, terms.scales, call.bias, 1, call.activation},
          terms.single_use};
}

int Convolution::remembered(const Job& job) const {
  const std::uint64_t hash = hash_of(job);
  for (const auto& slot : measured_) {
    const std::uint64_t entry = slot.load(std::memory_order_relaxed);
    if (entry >> 8 == hash >> 8) return static_cast<int>(entry & 0xff);
  }
  return -1;
}

int Convolution::measure(const Job& job, Methods& methods) const {
  // The model is trusted this far, and no further.
  constexpr double kContender = 2.5;
  const double limit = cheapest(methods).cycles * kContender;
  // Trial runs overwrite `out`, which may be the residual too.
  LayerCall call = job.call;
  runtime::Buffer spare;
  if (call.residual.data == call.out.data) {
    spare = runtime::Buffer(static_cast<size_t>(call.out.bytes()));
    call.out.data = spare.data();
    call.out.strides = dense_view(nullptr, call.out.type, call.out.shape).strides;
  }

  int winner = 0;
  auto best = std::chrono::steady_clock::duration::max();
  for (const Method& method : methods) {
    if (method.cycles > limit) continue;
    // A copy of the weights, so that the losers' forms of them are not kept.
    const std::unique_ptr<Filters> filters = filters_.duplicate(job.table);
    const Job trial{job.table, job.engine, geometry_, *filters, call, job.terms, false};
    for (int run = 0; run < 4; ++run) {
      const auto start = std::chrono::steady_clock::now();
      method.run(trial, method);
      const auto time = std::chrono::steady_clock::now() - start;
      if (time < best) best = time, winner = static_cast<int>(&method - methods.begin());
    }
  }
  measured_[measurements_++ % measured_.size()].store(hash_of(job) | static_cast<std::uint64_t>(winner),
                                                      std::memory_order_relaxed);
  return winner;
}

void Convolution::run(const LayerTerms& terms, const LayerCall& call) const {
  const Job job = make_job(terms, call);
  Methods methods = methods_for(job, call.whole_pixels ? Algorithm::direct : terms.algorithm);
  if (call.out.size() == 0) return;
  const Method* method = &cheapest(methods);
  if (terms.algorithm == Algorithm::measure && methods.end() - methods.begin() > 1) {
    const int known = remembered(job);
    method = methods.begin() +
             (known >= 0 && known < methods.end() - methods.begin() ? known : measure(job, methods));
  }
  method->run(job, *method);
}

Plan Convolution::plan(const LayerTerms& terms, const LayerCall& call) const {
  const Job job = make_job(terms, call);
  Methods methods = methods_for(job, terms.algorithm);
  const auto count = methods.end() - methods.begin();
  const int known = terms.algorithm == Algorithm::measure ? remembered(job) : -1;
  const bool measured = known >= 0 && known < count;
  const Method& method = measured ? methods.begin()[known] : cheapest(methods);

  Plan plan{method.name, form_name(method.winograd), "", {}};
  for (const Method& other : methods) {
    plan.candidates.push_back(
        {other.winograd ? "winograd " + form_name(other.winograd) : other.name, other.cycles});
  }
  if (measured) {
    plan.reason = "measured to be the fastest on this machine";
  } else if (terms.algorithm == Algorithm::winograd) {
    plan.reason = "Winograd was asked for, and this form has the lowest estimated cost";
  } else if (terms.algorithm == Algorithm::direct) {
    plan.reason = "a direct algorithm was asked for";
  } else if (count > 1) {
    plan.reason = terms.algorithm == Algorithm::measure
                      ? "the lowest estimated cost, until the first call times the candidates"
                      : "the lowest estimated cost";
  } else if (const char* obstacle = winograd_obstacle(job)) {
    plan.reason = std::string("the only candidate; Winograd needs ") + obstacle;
  } else {
    plan.reason = "the only candidate; Winograd would gain too little, or take too much memory";
  }
  return plan;
}

}  // namespace uif::ops
