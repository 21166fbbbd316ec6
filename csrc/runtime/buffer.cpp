#include "runtime/buffer.h"

#include <cstdint>
#include <cstdlib>
#include <new>

#if defined(_WIN32)
#include <malloc.h>
#elif defined(__linux__)
#include <sys/mman.h>
#endif

namespace uif::runtime {
namespace {

void* allocate(size_t bytes, size_t alignment) {
#if defined(_WIN32)
  void* memory = _aligned_malloc(bytes, alignment);
#else
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) memory = nullptr;
#endif
  if (!memory) throw std::bad_alloc();
  return memory;
}

}  // namespace

Buffer::Buffer(size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  if (bytes > static_cast<size_t>(PTRDIFF_MAX) / 2) throw std::bad_alloc();
#if defined(__linux__)
  // Packed weights are streamed again and again; huge pages spare the TLB. The advice is free to fail.
  constexpr size_t huge_page = size_t{2} << 20;
  if (bytes >= huge_page) {
    data_ = static_cast<std::byte*>(allocate(bytes, huge_page));
    madvise(data_, bytes / huge_page * huge_page, MADV_HUGEPAGE);
    return;
  }
#endif
  data_ = static_cast<std::byte*>(allocate(bytes, kAlignment));
}

Buffer::~Buffer() {
#if defined(_WIN32)
  _aligned_free(data_);
#else
  std::free(data_);
#endif
}

}  // namespace uif::runtime
