// A test double of libamdhip64. It takes the real code objects, holds each launch to their metadata, and runs
// the host build of the same kernel. It is stricter than the real one wherever that can expose a mistake.
//
// The environment is read at each call:
//   HIP_DOUBLE_DEVICES   architectures, separated by spaces
//   HIP_DOUBLE_KERNELS   the folder of host builds, <architecture>.so
//   HIP_DOUBLE_MEMORY    bytes on each device
//   HIP_DOUBLE_VERSION   what hipRuntimeGetVersion gives
//   HIP_DOUBLE_FAIL      a function that is to fail
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "metadata.h"
#include "work_group.h"

namespace {

enum Status {
  hipSuccess = 0,
  hipErrorInvalidValue = 1,
  hipErrorOutOfMemory = 2,
  hipErrorNoDevice = 100,
  hipErrorInvalidDevice = 101,
  hipErrorNoBinaryForGpu = 209,
  hipErrorNotFound = 500,
  hipErrorLaunchFailure = 719,
};

struct Allocation {
  std::size_t size;
  int device;
  char* mapping;
  std::size_t mapped;
};
struct Module;
struct Function {
  const Module* module;
  const Node* metadata;
  const emulator::Kernel* kernel;
};
struct Module {
  int device;
  Node metadata;
  void* host_build;
  std::map<std::string, Function> functions;
};

constexpr std::size_t kPage = 4096;
std::mutex mutex;
const pid_t process = getpid();
std::map<const char*, Allocation> allocations;
std::map<std::string, long> counts;
thread_local int current_device = 0;
thread_local Status last_error = hipSuccess;

std::string setting(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value ? value : otherwise;
}

std::vector<std::string> architectures() {
  std::vector<std::string> names;
  const std::string list = setting("HIP_DOUBLE_DEVICES") + " ";
  for (std::size_t at = 0, end; (end = list.find(' ', at)) != list.npos; at = end + 1) {
    if (end > at) names.push_back(list.substr(at, end - at));
  }
  return names;
}

bool exists(int device) { return device >= 0 && device < static_cast<int>(architectures().size()); }
std::size_t capacity() { return std::atoll(setting("HIP_DOUBLE_MEMORY", "1073741824").c_str()); }

Status fail(Status status) { return last_error = status; }

// A mistake of the caller's, which the real runtime might not have noticed.
Status misuse(const char* what) {
  std::fprintf(stderr, "HIP double: %s\n", what);
  ++counts["misuses"];
  return fail(hipErrorInvalidValue);
}

bool is_device_memory(const void* address, std::size_t size) {
  const auto* first = static_cast<const char*>(address);
  auto found = allocations.upper_bound(first);
  if (found-- == allocations.begin()) return false;
  return first + size <= found->first + found->second.size && found->second.device == current_device;
}

Status describe(char* properties, int device, std::size_t size, int memory, int units, int architecture) {
  if (!exists(device)) return fail(hipErrorInvalidDevice);
  std::memset(properties, 0x55, size);
  std::strcpy(properties, "Emulated GPU");
  *reinterpret_cast<std::size_t*>(properties + memory) = capacity();
  *reinterpret_cast<int*>(properties + units) = 1;  // so that small problems reach the large tiles
  std::strcpy(properties + architecture, (architectures()[device] + ":sramecc+:xnack-").c_str());
  return hipSuccess;
}

Status launch(const Function& function, unsigned groups, unsigned group_size, const char* buffer,
              std::size_t size) {
  const Node& metadata = *function.metadata;
  const emulator::Kernel& kernel = *function.kernel;
  if (function.module->device != current_device) return misuse("the kernel belongs to another device");
  if (group_size != metadata[".max_flat_workgroup_size"].number) return misuse("wrong group size");
  if (groups == 0 || std::uint64_t{groups} * group_size >> 32) return misuse("impossible grid");
  if (kernel.wave_size != metadata[".wavefront_size"].number) return misuse("wrong wave size");
  if (size != metadata[".kernarg_segment_size"].number) return misuse("wrong size of arguments");
  if (metadata[".args"].items.size() != kernel.argument_count) return misuse("wrong number of arguments");

  std::vector<const char*> arguments;
  for (const Node& argument : metadata[".args"].items) {
    if (argument[".size"].number != kernel.argument_sizes[arguments.size()])
      return misuse("wrong argument size");
    arguments.push_back(buffer + argument[".offset"].number);
  }
  ++counts[metadata[".name"].text];
  for (unsigned group = 0; group < groups; ++group) {
    if (const char* reason = emulator::run_group(kernel, arguments.data(), group, group_size))
      return misuse(reason);
  }
  return hipSuccess;
}

}  // namespace

#define ENTER                                                                \
  if (getpid() != process) std::abort(); /* the real one hangs or crashes */ \
  const std::lock_guard<std::mutex> lock(mutex);                             \
  ++counts[__func__];                                                        \
  if (setting("HIP_DOUBLE_FAIL") == __func__) return fail(hipErrorLaunchFailure)

extern "C" {

// The calls of a function, the launches of a kernel, or one of the other tallies in `counts`.
long double_count(const char* name) {
  const std::lock_guard<std::mutex> lock(mutex);
  return counts[name];
}

const char* hipGetErrorName(Status status) {
#define NAME(error) \
  if (status == error) return #error
  NAME(hipErrorInvalidValue);
  NAME(hipErrorOutOfMemory);
  NAME(hipErrorNoDevice);
  NAME(hipErrorInvalidDevice);
  NAME(hipErrorNoBinaryForGpu);
  NAME(hipErrorNotFound);
  NAME(hipErrorLaunchFailure);
  return "hipErrorUnknown";
}

Status hipGetLastError() {
  const Status status = last_error;
  last_error = hipSuccess;
  return status;
}

Status hipRuntimeGetVersion(int* version) {
  ENTER;
  *version = std::atoi(setting("HIP_DOUBLE_VERSION", "60342134").c_str());
  return hipSuccess;
}

Status hipInit(unsigned flags) {
  ENTER;
  return flags ? misuse("hipInit takes no flags") : exists(0) ? hipSuccess : fail(hipErrorNoDevice);
}

Status hipGetDeviceCount(int* count) {
  ENTER;
  *count = architectures().size();
  return hipSuccess;
}

Status hipGetDevice(int* device) {
  ENTER;
  *device = current_device;
  return hipSuccess;
}

Status hipSetDevice(int device) {
  ENTER;
  if (!exists(device)) return fail(hipErrorInvalidDevice);
  current_device = device;
  return hipSuccess;
}

Status hipGetDeviceProperties(char* properties, int device) {
  ENTER;
  return describe(properties, device, 792, 256, 336, 396);
}

#ifndef HIP_5
Status hipGetDevicePropertiesR0600(char* properties, int device) {
  ENTER;
  return describe(properties, device, 1472, 288, 388, 1160);
}
#endif

// Blocks lie between guard pages, and touch the one after and the one before by turns.
Status hipMalloc(char** address, std::size_t size) {
  ENTER;
  std::size_t used = 0;
  for (const auto& [first, block] : allocations) used += block.device == current_device ? block.size : 0;
  if (size > capacity() || used + size > capacity()) return fail(hipErrorOutOfMemory);
  const std::size_t usable = (size + kPage - 1) / kPage * kPage, mapped = usable + 2 * kPage;
  auto* mapping = static_cast<char*>(mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(mapping + kPage, usable, PROT_READ | PROT_WRITE);
  std::memset(mapping + kPage, 0xff, usable);
  *address = mapping + kPage + (counts["hipMalloc"] % 2 ? usable - size : 0);
  allocations[*address] = {size, current_device, mapping, mapped};
  ++counts["live allocations"];
  return hipSuccess;
}

Status hipFree(char* address) {
  ENTER;
  const auto found = allocations.find(address);
  if (found == allocations.end()) return misuse("hipFree of memory that is not allocated");
  munmap(found->second.mapping, found->second.mapped);
  allocations.erase(found);
  --counts["live allocations"];
  return hipSuccess;
}

Status hipMemcpy(void* target, const void* source, std::size_t size, int kind) {
  ENTER;
  if (is_device_memory(target, size) != (kind == 1) || is_device_memory(source, size) != (kind == 2)) {
    return misuse("hipMemcpy in the wrong direction, out of bounds, or on another device");
  }
  counts[kind == 1 ? "bytes sent" : "bytes fetched"] += size;
  std::memcpy(target, source, size);
  return hipSuccess;
}

Status hipModuleLoadData(Module** module, const void* image) {
  ENTER;
  const std::string architecture = architectures()[current_device];
  Node metadata = read_metadata(image);
  if (metadata["amdhsa.target"].text != "amdgcn-amd-amdhsa--" + architecture)
    return fail(hipErrorNoBinaryForGpu);
  void* host_build = dlopen((setting("HIP_DOUBLE_KERNELS") + "/" + architecture + ".so").c_str(), RTLD_NOW);
  if (!host_build) return misuse(dlerror());
  *module = new Module{current_device, std::move(metadata), host_build, {}};
  ++counts["live modules"];
  return hipSuccess;
}

Status hipModuleUnload(Module* module) {
  ENTER;
  delete module;
  --counts["live modules"];
  return hipSuccess;
}

Status hipModuleGetFunction(Function** function, Module* module, const char* name) {
  ENTER;
  const auto* kernel = static_cast<const emulator::Kernel*>(dlsym(module->host_build, name));
  for (const Node& metadata : module->metadata["amdhsa.kernels"].items) {
    if (!kernel || metadata[".name"].text != name) continue;
    *function = &(module->functions[name] = {module, &metadata, kernel});
    return hipSuccess;
  }
  return fail(hipErrorNotFound);
}

Status hipModuleLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned group_x, unsigned group_y, unsigned group_z, unsigned dynamic_lds,
                             void* stream, void** parameters, char** extra) {
  ENTER;
  if (grid_y != 1 || grid_z != 1 || group_y != 1 || group_z != 1 || dynamic_lds || stream || parameters) {
    return misuse("only one-dimensional launches on the default stream are emulated");
  }
  const auto tag = [extra](int i) { return reinterpret_cast<std::uintptr_t>(extra[i]); };
  if (tag(0) != 1 || tag(2) != 2 || tag(4) != 3) return misuse("malformed `extra`");
  return launch(*function, grid_x, group_x, extra[1], *reinterpret_cast<std::size_t*>(extra[3]));
}

Status hipStreamSynchronize(void* stream) {
  ENTER;
  return stream ? misuse("synchronized another library's stream") : hipSuccess;
}

// An event is whether it has been recorded on the default stream.
Status hipEventCreateWithFlags(bool** event, unsigned) {
  ENTER;
  *event = new bool(false);
  ++counts["live events"];
  return hipSuccess;
}

Status hipEventRecord(bool* event, void* stream) {
  ENTER;
  *event = !stream;
  return hipSuccess;
}

Status hipStreamWaitEvent(std::uintptr_t stream, bool* event, unsigned flags) {
  ENTER;
  if (!*event || flags) return misuse("waited for an event that was not recorded on the default stream");
  ++counts["waits by stream " + std::to_string(stream)];
  return hipSuccess;
}

Status hipEventDestroy(bool* event) {
  ENTER;
  delete event;
  --counts["live events"];
  return hipSuccess;
}

}  // extern "C"
