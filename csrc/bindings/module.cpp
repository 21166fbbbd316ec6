// uif_native._core. Importing it must not load NumPy, which has dropped CPUs that we support.
#include <pybind11/pybind11.h>

namespace uif::bindings {
// Each is given its own submodule to fill.
void bind_runtime(pybind11::module_& module);
void bind_layers(pybind11::module_& module);
void bind_program(pybind11::module_& module);
void bind_dlpack(pybind11::module_& module);
void bind_checksum(pybind11::module_& module);
}  // namespace uif::bindings

PYBIND11_MODULE(_core, core, pybind11::mod_gil_not_used()) {
  core.attr("version") = UIF_VERSION;
  core.attr("compiler") = UIF_COMPILER;
  core.attr("build_type") = UIF_BUILD_TYPE;

  const auto add = [&core](const char* name, void (*bind)(pybind11::module_&)) {
    pybind11::module_ submodule = core.def_submodule(name);
    bind(submodule);
  };
  add("runtime", uif::bindings::bind_runtime);
  add("layers", uif::bindings::bind_layers);
  add("program", uif::bindings::bind_program);
  add("dlpack", uif::bindings::bind_dlpack);
  add("checksum", uif::bindings::bind_checksum);
}
