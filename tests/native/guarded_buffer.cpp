#include "guarded_buffer.h"

#include <new>

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace uif::testing {
namespace {

#ifdef _WIN32
std::size_t page_size() { return 4096; }
void* reserve(std::size_t size) {
  return VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_NOACCESS);
}
void release(void* pages, std::size_t) { VirtualFree(pages, 0, MEM_RELEASE); }
bool allow(void* pages, std::size_t size, bool writing) {
  DWORD previous;
  return VirtualProtect(pages, size, writing ? PAGE_READWRITE : PAGE_READONLY, &previous) != 0;
}
#else
std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }
void* reserve(std::size_t size) {
  void* pages = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED ? nullptr : pages;
}
void release(void* pages, std::size_t size) { munmap(pages, size); }
bool allow(void* pages, std::size_t size, bool writing) {
  return mprotect(pages, size, PROT_READ | (writing ? PROT_WRITE : 0)) == 0;
}
#endif

}  // namespace

GuardedBuffer::GuardedBuffer(std::size_t size, bool touch_end) : size_(size) {
  const std::size_t page = page_size();
  usable_ = (size + page - 1) / page * page;
  pages_ = static_cast<std::byte*>(reserve(usable_ + 2 * page));
  if (!pages_ || (usable_ && !allow(pages_ + page, usable_, true))) throw std::bad_alloc();
  data_ = pages_ + page + (touch_end ? usable_ - size : 0);
}

GuardedBuffer::~GuardedBuffer() { release(pages_, usable_ + 2 * page_size()); }

void GuardedBuffer::forbid_writing() {
  if (usable_ && !allow(pages_ + page_size(), usable_, false)) throw std::bad_alloc();
}

}  // namespace uif::testing
