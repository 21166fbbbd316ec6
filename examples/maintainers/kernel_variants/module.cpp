// Compiled once, for any CPU.
#include <pybind11/pybind11.h>
#include <uif_native/dispatch.h>

#include <string_view>

namespace example {
UIF_DECLARE(uint64_t squared_distance(const uint8_t* a, const uint8_t* b, size_t count))
}

PYBIND11_MODULE(_native, module) {
  const auto squared_distance = UIF_SELECT(example, squared_distance);
  module.attr("variant") = uif::dispatch::variant();

  module.def("squared_distance", [squared_distance](std::string_view a, std::string_view b) {
    if (a.size() != b.size()) throw pybind11::value_error("a and b must have the same length");
    return squared_distance(reinterpret_cast<const uint8_t*>(a.data()),
                            reinterpret_cast<const uint8_t*>(b.data()), a.size());
  });
}
