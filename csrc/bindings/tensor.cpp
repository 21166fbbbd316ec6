// _core.tensor; its stub describes each function. They check their operands once and return a callable
// bound to those buffers, so that running a model repeats none of that work.
#include <cstring>
#include <functional>
#include <string>

#include "bindings/arrays.h"
#include "ops/tensor/elementwise.h"
#include "ops/tensor/reduce.h"
#include "ops/tensor/resample.h"
#include "runtime/registry.h"

namespace uif::bindings {
namespace {

namespace tensor = ops::tensor;
using kernels::Formula;
using py::handle;

enum class Holds { float32, bytes, either, anything };

std::string text(handle object) { return py::str(object); }
std::string describe(const Array& array) {
  return text(array.dtype()) + " " + text(array.owner.attr("shape"));
}

void expect(bool condition, const char* rule, const Array& first, const Array& second = {}) {
  if (condition) return;
  throw py::value_error(std::string(rule) + "; got " + describe(first) +
                        (second ? " and " + describe(second) : ""));
}

Array readable(handle object, Holds holds = Holds::float32) {
  require(!object.is_none(), "expected an array, not None");
  const Array array = borrow(object);
  const bool is_float32 = array.type == DType::f32, is_bytes = is_8bit(array.type);
  expect(holds != Holds::float32 || is_float32, "expected float32", array);
  expect(holds != Holds::bytes || is_bytes, "expected int8 or uint8", array);
  expect(holds != Holds::either || is_float32 || is_bytes, "expected float32, int8 or uint8", array);
  return array;
}

Array writable(handle object, Holds holds = Holds::float32) {
  const Array array = readable(object, holds);
  expect(array.writeable && (array.size() == 0 || !overlaps_itself(array)),
         "out must be writeable, and its elements distinct", array);
  return array;
}

// Data that is only moved may have any type, so both arrays are viewed as one that we know.
std::pair<Array, Array> as_plain_items(handle x, handle out) {
  if (!x.attr("dtype").equal(out.attr("dtype"))) {
    throw py::value_error("the types must match; got " + text(x.attr("dtype")) + " and " +
                          text(out.attr("dtype")));
  }
  const int64_t size = read_integer(x.attr("itemsize"));
  require(size == 1 || size == 2 || size == 4 || size == 8, "items must have 1, 2, 4 or 8 bytes");
  const std::string type = (size == 1 ? "u" : "f") + std::to_string(size);
  return {readable(x.attr("view")(type), Holds::anything), writable(out.attr("view")(type), Holds::anything)};
}

// Whether the axes from `first` to `last` are packed, the last of them `stride` bytes a step.
bool is_packed(const Array& array, int first, int last, int64_t stride) {
  for (int axis = last; axis >= first && array.size() > 0; stride *= array.shape[axis--]) {
    if (array.shape[axis] > 1 && array.strides[axis] != stride) return false;
  }
  return true;
}

Array contiguous(Array array, std::initializer_list<py::ssize_t> shape) {
  expect(has_shape(array, static_cast<int>(shape.size()), shape.begin()),
         "the shape does not fit the other operands", array);
  expect(is_packed(array, 0, array.ndim - 1, size_of(array.type)), "expected a C-contiguous array", array);
  return array;
}

float* floats(const Array& array) { return reinterpret_cast<float*>(array.data); }

py::object bound(std::vector<Array> arrays, std::function<void()> run) {
  double work = 0;
  for (const Array& array : arrays) work += kElementWork * static_cast<double>(array.size());
  return py::cpp_function(
      [arrays = std::move(arrays), run = std::move(run), work] { run_released(work, run); });
}

// The last of `arrays` is the result. `quantizations` is empty, or has one for each.
tensor::Elementwise loop_over(const std::vector<Array>& arrays,
                              const std::vector<handle>& quantizations = {}) {
  const Array& out = arrays.back();
  std::vector<tensor::Operand> operands;
  for (const Array& array : arrays) {
    expect(same_shape(array, out), "every operand must have the shape of out", array, out);
    const Quantization q = quantizations.empty()
                               ? Quantization{}
                               : read_quantization(quantizations[operands.size()], array.type);
    operands.push_back({array.data, array.type, {array.strides, array.strides + array.ndim}, q});
  }
  return {{out.shape, out.shape + out.ndim}, std::move(operands)};
}

py::object bound_copy(const std::vector<Array>& arrays, const std::vector<handle>& quantizations = {}) {
  return bound(arrays, [loop = loop_over(arrays, quantizations)] { loop.copy(); });
}

py::object bound_formula(Formula formula, float alpha, Activation activation,
                         const std::vector<Array>& arrays, const std::vector<handle>& quantizations = {}) {
  return bound(arrays,
               [=, loop = loop_over(arrays, quantizations)] { loop.apply(formula, alpha, activation); });
}

Formula read_operator(handle name) {
  const int position = read_choice(name, {"add", "sub", "mul", "div", "max", "min", "prelu"});
  return static_cast<Formula>(static_cast<int>(Formula::add) + position);
}

py::object copy(handle x, handle out) {
  const auto [from, to] = as_plain_items(x, out);
  return bound_copy({from, to});
}

py::object quantize(handle x, handle out, handle q) {
  return bound_copy({readable(x), writable(out, Holds::bytes)}, {py::none(), q});
}

py::object dequantize(handle x, handle out, handle q) {
  return bound_copy({readable(x, Holds::bytes), writable(out)}, {q, py::none()});
}

py::object unary(handle x, handle out, handle activation) {
  constexpr std::pair<const char*, Formula> kFormulas[] = {
      {"erf", Formula::erf}, {"exp", Formula::exp},           {"sqrt", Formula::sqrt},
      {"elu", Formula::elu}, {"softplus", Formula::softplus}, {"mish", Formula::mish}};
  const std::vector<Array> arrays{readable(x), writable(out)};
  const Arguments items = read_tuple(activation, 3);
  for (const auto& [name, formula] : kFormulas) {
    if (text(items[0]) == name)
      return bound_formula(formula, static_cast<float>(read_real(items[1])), {}, arrays);
  }
  return bound_formula(Formula::identity, 0, read_activation(activation), arrays);
}

py::object binary(handle op, handle a, handle b, handle out, handle activation) {
  return bound_formula(read_operator(op), 0, read_activation(activation),
                       {readable(a), readable(b), writable(out)});
}

py::object quantized_binary(handle op, handle a, handle b, handle out, handle qa, handle qb, handle qout,
                            handle activation) {
  const std::vector<Array> arrays{readable(a, Holds::bytes), readable(b, Holds::bytes),
                                  writable(out, Holds::bytes)};
  return bound_formula(read_operator(op), 0, read_activation(activation), arrays, {qa, qb, qout});
}

py::object affine(handle x, handle scale, handle shift, handle out, handle activation) {
  return bound_formula(Formula::affine, 0, read_activation(activation),
                       {readable(x), readable(scale), readable(shift), writable(out)});
}

py::object lookup(handle x, handle table, handle out) {
  const Array from = readable(x, Holds::bytes), to = writable(out, Holds::bytes);
  const Array entries = contiguous(readable(table, Holds::bytes), {256});
  expect(entries.type == to.type, "the table must have the type of out", entries, to);
  return bound({from, entries, to},
               [loop = loop_over({from, to}), data = entries.data] { loop.look_up(data); });
}

ops::View image(const Array& array, handle quantization) {
  const int last = array.ndim - 1;
  expect(last >= 2 && last <= 4 && is_packed(array, last, last, size_of(array.type)),
         "expected (batch, 1 to 3 spatial axes, channels) with contiguous channels", array);
  ops::View view{array.data, array.type, {1, 1, 1, 1, 1}, {}, read_quantization(quantization, array.type)};
  for (int axis = 0; axis <= last; ++axis) {
    const int place = axis == 0 ? 0 : ops::kChannel - last + axis;
    view.shape[place] = array.shape[axis];
    view.strides[place] = array.shape[axis] > 1 ? array.strides[axis] : 0;
  }
  return view;
}

std::pair<ops::View, ops::View> images(const Array& x, const Array& out, handle qx = py::none(),
                                       handle qout = py::none()) {
  const ops::View from = image(x, qx), to = image(out, qout);
  expect(x.ndim == out.ndim && x.shape[0] == out.shape[0] &&
             from.shape[ops::kChannel] == to.shape[ops::kChannel],
         "x and out must agree in rank, batch and channels", x, out);
  return {from, to};
}

// `least` also stands for the axes that the image lacks.
ops::Spatial per_axis(handle values, const Array& x, int64_t least) {
  const std::vector<int64_t> given = read_integers(py::tuple(py::reinterpret_borrow<py::object>(values)));
  ops::Spatial all{least, least, least};
  const auto is_valid = [&](int64_t value) { return value >= least && value < (int64_t{1} << 31); };
  if (static_cast<int>(given.size()) != x.ndim - 2 || !std::all_of(given.begin(), given.end(), is_valid)) {
    throw py::value_error("expected one value, from " + std::to_string(least) +
                          " and under 2**31, for each spatial axis of " + describe(x) + "; got " +
                          text(values));
  }
  std::copy_backward(given.begin(), given.end(), all.end());
  return all;
}

py::object max_pool(handle x, handle out, handle kernel, handle strides, handle dilations, handle before) {
  const Array from = readable(x, Holds::either), to = writable(out, Holds::either);
  expect(from.type == to.type, "the types must match", from, to);
  const auto views = images(from, to);
  const tensor::Pooling pooling{per_axis(kernel, from, 1),
                                per_axis(strides, from, 1),
                                per_axis(dilations, from, 1),
                                per_axis(before, from, 0),
                                {},
                                false,
                                false};
  return bound({from, to}, [=] { tensor::pool(views.first, views.second, pooling); });
}

py::object average_pool(handle x, handle out, handle kernel, handle strides, handle dilations, handle before,
                        handle after, bool count_padding, handle qx, handle qout) {
  const Array from = readable(x, qx.is_none() ? Holds::float32 : Holds::bytes);
  const Array to = writable(out, qout.is_none() ? Holds::float32 : Holds::bytes);
  const auto views = images(from, to, qx, qout);
  const tensor::Pooling pooling{per_axis(kernel, from, 1),
                                per_axis(strides, from, 1),
                                per_axis(dilations, from, 1),
                                per_axis(before, from, 0),
                                per_axis(after, from, 0),
                                true,
                                count_padding};
  return bound({from, to}, [=] { tensor::pool(views.first, views.second, pooling); });
}

// The tables are copied, so that no later change to them can point outside the input.
tensor::ResizeAxis resize_axis(handle indices, handle weights, int64_t in_size, int64_t out_size) {
  require(text(indices.attr("dtype")) == "int64", "resize's indices must be int64");
  const Array table = readable(indices.attr("copy")("C").attr("view")("f8"), Holds::anything);
  if (table.ndim != 2 || table.shape[0] != out_size || table.shape[1] < 1 ||
      (weights.is_none() && table.shape[1] > 1)) {
    throw py::value_error("expected indices of shape (" + std::to_string(out_size) +
                          ", taps), with one tap unless there "
                          "are weights; got " +
                          text(indices.attr("shape")));
  }
  const auto* first = reinterpret_cast<const int64_t*>(table.data);
  tensor::ResizeAxis axis{table.shape[1], {first, first + table.size()}, {}};
  for (const int64_t source : axis.sources) {
    if (source >= 0 && source < in_size) continue;
    throw py::value_error("the index " + std::to_string(source) + " is outside an axis of " +
                          std::to_string(in_size));
  }
  if (!weights.is_none()) {
    const Array values = contiguous(readable(weights.attr("copy")("C")), {table.shape[0], table.shape[1]});
    axis.weights.assign(floats(values), floats(values) + values.size());
  }
  return axis;
}

py::object resize(handle x, handle out, const py::sequence& indices, handle weights) {
  const bool nearest = weights.is_none();
  const auto [from, to] = nearest ? as_plain_items(x, out) : std::pair{readable(x), writable(out)};
  const auto views = images(from, to);
  const size_t rank = from.ndim - 2;
  expect(indices.size() == rank && (nearest || py::len(weights) == rank),
         "expected a table for each spatial axis", from);
  tensor::ResizeAxes axes;
  for (size_t axis = 0; axis < rank; ++axis) {
    const py::object table = nearest ? py::object(py::none()) : py::object(weights[py::int_(axis)]);
    axes[axes.size() - rank + axis] =
        resize_axis(indices[axis], table, from.shape[1 + axis], to.shape[1 + axis]);
  }
  const auto run = nearest ? tensor::resize_nearest : tensor::resize_weighted;
  return bound({from, to}, [=] { run(views.first, views.second, axes); });
}

// A C-contiguous (outer, n, inner) array, or with `ndim` of 2, (outer, n).
tensor::Stack dense_stack(const Array& array, int ndim) {
  expect(array.ndim == ndim && is_packed(array, 0, ndim - 1, sizeof(float)),
         ndim == 2 ? "expected a C-contiguous matrix" : "expected a C-contiguous array with three axes",
         array);
  const int64_t inner = ndim == 2 ? 1 : array.shape[2], stride = inner * int64_t{sizeof(float)};
  return {array.data, array.shape[0], array.shape[1], inner, array.shape[1] * stride, stride};
}

py::object reduce(handle kind, handle x, handle out) {
  const auto reduction = static_cast<tensor::Reduction>(read_choice(kind, {"mean", "sum", "max", "min"}));
  const Array from = readable(x);
  const tensor::Stack stack = dense_stack(from, 3);
  const Array to = contiguous(writable(out), {from.shape[0], from.shape[2]});
  return bound({from, to},
               [reduction, stack, result = floats(to)] { tensor::reduce(reduction, stack, result); });
}

py::object softmax(handle x, handle out, bool log) {
  const Array from = readable(x);
  const tensor::Stack stack = dense_stack(from, 3);
  const Array to = contiguous(writable(out), {from.shape[0], from.shape[1], from.shape[2]});
  return bound({from, to}, [stack, log, result = to.data] { tensor::softmax(stack, result, log); });
}

py::object layer_norm(handle x, handle scale, handle bias, handle out, double epsilon) {
  const Array from = readable(x);
  const tensor::Stack stack = dense_stack(from, 2);
  const Array gains = contiguous(readable(scale), {from.shape[1]}),
              shifts = contiguous(readable(bias), {from.shape[1]});
  const Array to = contiguous(writable(out), {from.shape[0], from.shape[1]});
  return bound({from, gains, shifts, to},
               [stack, epsilon, gain = floats(gains), shift = floats(shifts), result = floats(to)] {
                 tensor::layer_norm(stack, gain, shift, result, epsilon);
               });
}

py::object group_norm(handle x, handle scale, handle bias, handle out, int64_t groups, double epsilon,
                      handle activation) {
  const Array from = readable(x), to = writable(out);
  expect(from.ndim == 3 && same_shape(from, to), "x and out must both be (batch, pixels, channels)", from,
         to);
  const py::ssize_t channels = from.shape[2];
  if (groups < 1 || channels % groups) {
    throw py::value_error(std::to_string(groups) + " groups do not divide " + std::to_string(channels) +
                          " channels");
  }
  const Array gains = contiguous(readable(scale), {channels}),
              shifts = contiguous(readable(bias), {channels});
  const auto stack = [&](const Array& array) {
    const ops::View view = image(array, py::none());
    return tensor::Stack{view.data,
                         array.shape[0],
                         array.shape[1],
                         channels,
                         view.strides[ops::kBatch],
                         view.strides[ops::kWidth]};
  };
  return bound({from, gains, shifts, to},
               [groups, epsilon, source = stack(from), result = stack(to), gain = floats(gains),
                shift = floats(shifts), last = read_activation(activation)] {
                 tensor::group_norm(source, gain, shift, result, groups, epsilon, last);
               });
}

float multiply_adds(int64_t count) {
  float result = 0;
  run_released(static_cast<double>(count),
               [&] { result = runtime::active_kernels().tensor.multiply_adds(count); });
  return result;
}

}  // namespace

void bind_tensor(py::module_& module) {
  module.def("copy", copy).def("quantize", quantize).def("dequantize", dequantize).def("lookup", lookup);
  module.def("unary", unary)
      .def("binary", binary)
      .def("quantized_binary", quantized_binary)
      .def("affine", affine);
  module.def("max_pool", max_pool).def("resize", resize);
  module.def("average_pool", average_pool, py::arg(), py::arg(), py::arg(), py::arg(), py::arg(), py::arg(),
             py::arg(), py::arg(), py::arg("qx") = py::none(), py::arg("qout") = py::none());
  module.def("reduce", reduce)
      .def("softmax", softmax)
      .def("layer_norm", layer_norm)
      .def("group_norm", group_norm);
  module.def("multiply_adds", multiply_adds);
}

}  // namespace uif::bindings
