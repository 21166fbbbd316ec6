// The functions of `_core.layers`; python/uif_native/_core/layers.pyi describes their arguments.
#pragma once

#include "bindings/calls.h"
#include "ops/layer.h"

namespace uif::bindings {

// The None of a function named try_. Unless it is cold, GCC takes what follows a few of these to be rare, and
// optimises that for size.
#ifdef __GNUC__
[[gnu::cold]]
#endif
py::object decline();

py::object matmul(Arguments arguments);
py::object try_matmul(Arguments arguments);
py::object matmul_shortcut(Arguments arguments);

// The layer in what make_layer returned; null for any other object.
const ops::Layer* packed_layer(py::handle object);
py::object make_layer(Arguments arguments);
py::object read_weights(Arguments arguments);
py::object prepare_call(Arguments arguments);
py::object plan_call(Arguments arguments);
py::object run_call(Arguments arguments);
py::object try_call(Arguments arguments);

}  // namespace uif::bindings
