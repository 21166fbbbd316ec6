#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "smoothing.h"

PYBIND11_MODULE(_native, module) {
  module.def("smooth", &smooth);
  module.attr("variant") = UIF_VARIANT_NAME;  // Optional, and the only line that knows about variants.
}
