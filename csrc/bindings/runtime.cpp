// _core.runtime: variants, threads and caches, and the pure steps behind them for the report and the tests.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <uif_native/dispatch.h>

#include "bindings/gil.h"
#include "kernels/table.h"
#include "runtime/caches.h"
#include "runtime/registry.h"
#include "runtime/thread_count.h"
#include "runtime/threads.h"

namespace py = pybind11;

namespace uif::bindings {
namespace {

namespace detail = dispatch::detail;
using detail::Word;

constexpr std::pair<const char*, Word> kWords[] = {
    {"cpuid_1_ecx", Word::cpuid_1_ecx},
    {"cpuid_7_ebx", Word::cpuid_7_ebx},
    {"cpuid_7_ecx", Word::cpuid_7_ecx},
    {"cpuid_7_1_eax", Word::cpuid_7_1_eax},
    {"cpuid_80000001_ecx", Word::cpuid_80000001_ecx},
    {"xcr0", Word::xcr0},
    {"hwcap", Word::hwcap},
};
static_assert(std::size(kWords) == static_cast<size_t>(Word::count));

py::dict read_cpu() {
  const detail::CpuState cpu = detail::read_cpu();
  py::dict words;
  for (const auto& [name, word] : kWords) words[name] = cpu[word];
  return words;
}

detail::CpuState cpu_from(const py::dict& words) {
  detail::CpuState cpu;
  for (const auto& [name, word] : kWords) {
    if (words.contains(name)) cpu[word] = words[name].cast<uint64_t>();
  }
  return cpu;
}

py::list usable_features(const py::dict& words) {
  const detail::CpuState cpu = cpu_from(words);
  py::list names;
  for (int i = 0; i < detail::kFeatureCount; ++i) {
    const detail::Feature& feature = detail::kFeatures[i];
    if (detail::cpu_has(cpu, feature) && detail::system_allows(cpu, feature)) names.append(feature.name);
  }
  return names;
}

py::dict why_unusable(const py::dict& words) {
  py::dict reasons;
  for (const detail::Variant& variant : detail::kVariants) {
    reasons[variant.name] = detail::why_unusable(cpu_from(words), variant);
  }
  return reasons;
}

py::tuple as_tuple(const runtime::Caches& sizes) { return py::make_tuple(sizes.l1, sizes.l2, sizes.l3); }
py::tuple as_tuple(const runtime::ThreadCount& count) { return py::make_tuple(count.threads, count.source); }

}  // namespace

void bind_runtime(py::module_& module) {
  // Settled now, so that a bad environment variable fails the import, and no fork meets a half-made static.
  runtime::active_kernels();
  runtime::num_threads();
  runtime::caches();
  find_main_thread();

  module.attr("MAX_THREADS") = runtime::kMaxThreads;
  py::list activations;
  for (const char* name : kActivationNames) activations.append(name);
  module.attr("ACTIVATIONS") = py::tuple(activations);
  module.def("variant", [] { return runtime::active_kernels().name; });
  module.def("variants", &runtime::usable_variants);
  module.def("find_variant", [](const std::string& name) { return runtime::variant_kernels(name).name; });
  module.def("select_variant", &runtime::select_variant);
  module.def("thread_count", [] { return as_tuple(runtime::thread_count()); });
  module.def("set_num_threads", &runtime::set_num_threads);
  module.def("exchange_own_thread_count", &runtime::exchange_own_thread_count);
  module.def("caches", [] { return as_tuple(runtime::caches()); });
  module.def("detect_caches", [] { return as_tuple(runtime::detect_caches()); });

  module.def("read_cpu", &read_cpu);
  module.def("usable_features", &usable_features);
  module.def("why_unusable", &why_unusable);
  module.def("replay_choice", [](const py::dict& words, const std::string& request) {
    return detail::kVariants[detail::choose(cpu_from(words), request)].name;
  });
  module.def("replay_caches", [](const std::string& root) {
    return as_tuple(runtime::with_defaults(runtime::caches_from_sysfs(root)));
  });
  module.def("replay_thread_count", [](const std::string& root, int online, const std::vector<int>& allowed) {
    return as_tuple(runtime::default_thread_count(runtime::linux_cpu_limits(root, online, allowed), "", ""));
  });
}

}  // namespace uif::bindings
