// DLPack capsules for device arrays. A consumer may call a deleter from any thread, with an exception pending
// or after the interpreter has gone, which is more than a ctypes callback survives.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

namespace py = pybind11;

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
    if (!PyCapsule_IsValid(self, Managed::kName)) return;
    end_loan(static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kName)));
  });
  if (!capsule) throw py::error_already_set();
  static_cast<void>(loan.release());
  return py::reinterpret_steal<py::object>(capsule);
}

py::object to_capsule(py::object owner, std::uintptr_t address, std::int32_t device_index,
                      std::uint8_t type_code, std::uint8_t bits, Sizes shape, Sizes strides,
                      std::optional<std::uint64_t> flags) {
  const auto rank = static_cast<std::int32_t>(shape.size());
  const Tensor tensor{
      reinterpret_cast<void*>(address), kRocm, device_index, rank, type_code, bits, 1, {}, {}, 0};
  const auto make = flags ? lend<Versioned> : lend<Legacy>;
  return make(std::move(owner), tensor, std::move(shape), std::move(strides), flags.value_or(0));
}

template <class Managed>
py::tuple borrow(py::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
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
  std::optional<Sizes> strides;
  if (tensor.strides) strides.emplace(tensor.strides, tensor.strides + tensor.rank);
  return py::make_tuple(owner, reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset,
                        tensor.device_index, tensor.type_code, tensor.bits,
                        Sizes(tensor.shape, tensor.shape + tensor.rank), strides, flags);
}

py::tuple from_capsule(py::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName)) return borrow<Versioned>(capsule);
  if (PyCapsule_IsValid(capsule.ptr(), Legacy::kName)) return borrow<Legacy>(capsule);
  throw py::buffer_error("__dlpack__ did not return an unused DLPack capsule");
}

}  // namespace

void bind_hip(py::module_& module) {
  module.def("to_capsule", to_capsule);
  module.def("from_capsule", from_capsule);
}

}  // namespace uif::bindings
