// Preloaded into a test's own child process, to stand for a system with no /proc, no /sys and no new threads.
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

extern "C" {

int refused_files = 0, refused_threads = 0;

void* fopen(const char* path, const char* mode) {
  if (strncmp(path, "/proc/", 6) != 0 && strncmp(path, "/sys/", 5) != 0) {
    return reinterpret_cast<decltype(&fopen)>(dlsym(RTLD_NEXT, "fopen"))(path, mode);
  }
  ++refused_files;
  errno = ENOENT;
  return nullptr;
}

void* fopen64(const char* path, const char* mode) { return fopen(path, mode); }

int pthread_create(void*, const void*, void* (*)(void*), void*) {
  ++refused_threads;
  return EAGAIN;
}
}
