// What the pool and the interrupts need from the processor and the operating system.
#pragma once

#include <uif_native/cpu.h>

#include <cstdint>
#include <initializer_list>

#if defined(UIF_X86_64)
#include <emmintrin.h>
#elif defined(_MSC_VER)
#include <intrin.h>
#endif
#if defined(_WIN32)
#include <process.h>
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <pthread.h>
#include <signal.h>
#include <time.h>
#endif

namespace uif::runtime {

// The floating-point mode is the rounding direction and the handling of subnormals, without status flags.
#if defined(UIF_X86_64)
inline uint64_t float_mode() { return _mm_getcsr() & ~0x3fu; }
inline void set_float_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
inline void spin_pause() { _mm_pause(); }
#elif defined(_MSC_VER) && !defined(__clang__)
inline uint64_t float_mode() { return static_cast<uint64_t>(_ReadStatusReg(ARM64_FPCR)); }
inline void set_float_mode(uint64_t mode) { _WriteStatusReg(ARM64_FPCR, static_cast<int64_t>(mode)); }
inline void spin_pause() { __yield(); }
#else
inline uint64_t float_mode() {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
inline void spin_pause() { __asm__ volatile("isb"); }  // YIELD takes no time on most cores.
#endif

// A steady clock that is quick to read, and may tick only every few milliseconds.
inline int64_t coarse_milliseconds() {
#if defined(_WIN32)
  return static_cast<int64_t>(GetTickCount64());
#else
#if defined(CLOCK_MONOTONIC_COARSE)
  constexpr clockid_t kClock = CLOCK_MONOTONIC_COARSE;
#elif defined(__APPLE__)
  constexpr clockid_t kClock = CLOCK_UPTIME_RAW;
#else
  constexpr clockid_t kClock = CLOCK_MONOTONIC;
#endif
  timespec now{};
  clock_gettime(kClock, &now);
  return int64_t{now.tv_sec} * 1000 + static_cast<uint32_t>(now.tv_nsec) / 1000000;
#endif
}

// Starts a detached thread that calls worker->run(). False if the system refuses.
template <class Worker>
bool start_thread(Worker* worker) {
  constexpr unsigned stack_bytes = 2 << 20;  // musl's default is 128 KB.
#if defined(_WIN32)
  const auto entry = [](void* self) -> unsigned {
    static_cast<Worker*>(self)->run();
    return 0;
  };
  const uintptr_t thread =
      _beginthreadex(nullptr, stack_bytes, entry, worker, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
  if (thread) CloseHandle(reinterpret_cast<HANDLE>(thread));
  return thread != 0;
#else
  const auto entry = [](void* self) -> void* {
#if defined(__linux__)
    pthread_setname_np(pthread_self(), "uif-native");
#endif
    static_cast<Worker*>(self)->run();
    return nullptr;
  };
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return false;
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  size_t default_bytes = 0;
  pthread_attr_getstacksize(&attributes, &default_bytes);
  if (default_bytes < stack_bytes) pthread_attr_setstacksize(&attributes, stack_bytes);
  // Signals sent to the process are for the application's threads. A new thread inherits this mask.
  sigset_t blocked, previous;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  pthread_t thread;
  const bool started = pthread_create(&thread, &attributes, entry, worker) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  pthread_attr_destroy(&attributes);
  return started;
#endif
}

inline bool call_in_forked_child([[maybe_unused]] void (*handler)()) {
#if defined(_WIN32)
  return true;
#else
  return pthread_atfork(nullptr, nullptr, handler) == 0;
#endif
}

}  // namespace uif::runtime
