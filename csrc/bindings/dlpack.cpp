// _core.dlpack: capsules of DLPack tensors. A consumer may call a deleter from any thread, with an exception
// pending or after the interpreter has gone, which is more than a ctypes callback survives.
#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "bindings/calls.h"

namespace uif::bindings {
namespace {

using Sizes = std::vector<std::int64_t>;

// The layouts of DLTensor, DLManagedTensor and DLManagedTensorVersioned.
struct Tensor {
  void* data;
  std::int32_t device_type, device_index, rank;
  std::uint8_t type_code, bits;
  std::uint16_t lanes;
  std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

struct Legacy {
  static constexpr const char *kName = "dltensor", *kUsedName = "used_dltensor";
  Tensor tensor;
  void* context;
  void (*deleter)(Legacy*);
};

struct Versioned {
  static constexpr const char *kName = "dltensor_versioned", *kUsedName = "used_dltensor_versioned";
  std::uint32_t major, minor;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Tensor tensor;
};

constexpr std::int32_t kRocm = 10;
constexpr std::uint8_t kUnsignedCode = 1, kBrainFloatCode = 4;

// Null unless it is an unused capsule of this kind.
template <class Managed>
Managed* contents(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, Managed::kName)) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
}

py::tuple as_tuple(const std::int64_t* sizes, std::int32_t count) {
  py::tuple tuple(count);
  for (std::int32_t i = 0; i < count; ++i) tuple[i] = sizes[i];
  return tuple;
}

template <class Managed>
struct Loan {
  Managed managed{};
  Sizes shape, strides;
  py::object owner;
};

template <class Managed>
void end_loan(Managed* managed) {
  if (!Py_IsInitialized()) return;
  py::gil_scoped_acquire gil;
  py::error_scope pending;
  delete static_cast<Loan<Managed>*>(managed->context);
}

template <class Managed>
py::object lend(py::object owner, Tensor tensor, Sizes shape, Sizes strides,
                [[maybe_unused]] std::uint64_t flags) {
  auto loan = std::make_unique<Loan<Managed>>();
  loan->owner = std::move(owner);
  loan->shape = std::move(shape);
  loan->strides = std::move(strides);
  tensor.shape = loan->shape.data();
  tensor.strides = loan->strides.data();
  Managed& managed = loan->managed;
  managed.tensor = tensor;
  managed.context = loan.get();
  managed.deleter = end_loan<Managed>;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    managed.major = 1;
    managed.flags = flags;
  }
  PyObject* capsule = PyCapsule_New(&managed, Managed::kName, [](PyObject* self) {
    // A consumer renames the capsule, and with that takes over the deleter.
    if (auto* unused = contents<Managed>(self)) end_loan(unused);
  });
  if (!capsule) throw py::error_already_set();
  static_cast<void>(loan.release());
  return py::reinterpret_steal<py::object>(capsule);
}

py::object to_capsule(Arguments arguments) {
  Sizes shape = read_integers(arguments[5]), strides = read_integers(arguments[6]);
  require(shape.size() == strides.size(), "expected a stride for each axis");
  Tensor tensor{};
  tensor.data = PyLong_AsVoidPtr(arguments[1]);
  if (PyErr_Occurred()) return {};
  tensor.device_type = kRocm;
  tensor.device_index = static_cast<std::int32_t>(read_integer(arguments[2]));
  tensor.rank = static_cast<std::int32_t>(shape.size());
  tensor.type_code = static_cast<std::uint8_t>(read_integer(arguments[3]));
  tensor.bits = static_cast<std::uint8_t>(read_integer(arguments[4]));
  tensor.lanes = 1;
  const bool versioned = arguments[7] != Py_None;
  const auto flags = static_cast<std::uint64_t>(versioned ? read_integer(arguments[7]) : 0);
  const auto make = versioned ? lend<Versioned> : lend<Legacy>;
  return make(py::reinterpret_borrow<py::object>(arguments[0]), tensor, std::move(shape), std::move(strides),
              flags);
}

template <class Managed>
py::object take_over(py::handle capsule, Managed* managed) {
  std::uint64_t flags = 0;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->major != 1) {
      throw py::buffer_error("the tensor is in DLPack " + std::to_string(managed->major) +
                             "; we read version 1");
    }
    flags = managed->flags;
  }
  const Tensor& tensor = managed->tensor;
  if (tensor.device_type != kRocm || tensor.lanes != 1 || tensor.rank < 0) {
    throw py::buffer_error("the DLPack capsule does not hold a ROCm tensor of scalars");
  }
  const py::capsule owner(managed, [](void* pointer) {
    auto* borrowed = static_cast<Managed*>(pointer);
    if (borrowed->deleter) borrowed->deleter(borrowed);
  });
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  py::object strides = py::none();
  if (tensor.strides) strides = as_tuple(tensor.strides, tensor.rank);
  return py::make_tuple(owner, reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset,
                        tensor.device_index, tensor.type_code, tensor.bits,
                        as_tuple(tensor.shape, tensor.rank), strides, flags);
}

py::object from_capsule(Arguments arguments) {
  if (auto* managed = contents<Versioned>(arguments[0])) return take_over(arguments[0], managed);
  if (auto* managed = contents<Legacy>(arguments[0])) return take_over(arguments[0], managed);
  throw py::buffer_error("__dlpack__ did not return an unused DLPack capsule");
}

py::object relabel_bfloat16(Arguments arguments) {
  Tensor* tensor = nullptr;
  if (auto* managed = contents<Legacy>(arguments[0])) tensor = &managed->tensor;
  if (auto* managed = contents<Versioned>(arguments[0]); managed && managed->major == 1)
    tensor = &managed->tensor;
  const bool found = tensor && tensor->type_code == kBrainFloatCode && tensor->bits == 16;
  if (found) tensor->type_code = kUnsignedCode;
  return py::bool_(found);
}

}  // namespace

void bind_dlpack(py::module_& module) {
  static PyMethodDef methods[] = {
      method<to_capsule, 8>("to_capsule", "Lends an array on an AMD GPU."),
      method<from_capsule, 1>("from_capsule", "Takes over a tensor on an AMD GPU."),
      method<relabel_bfloat16, 1>("relabel_bfloat16", "Marks a bfloat16 tensor as uint16."),
      {}};
  add_methods(module, methods);
}

}  // namespace uif::bindings
