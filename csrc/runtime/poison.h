// Shows AddressSanitizer which parts of an arena are in use. In other builds this costs nothing.
#pragma once

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#define UIF_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define UIF_ASAN 1
#endif
#endif
#if defined(UIF_ASAN)
#include <sanitizer/asan_interface.h>
#endif

namespace uif::runtime {

#if defined(UIF_ASAN)
constexpr size_t kPoisonedGap = 256;  // to leave after each block
inline void poison(std::byte* start, size_t bytes) { ASAN_POISON_MEMORY_REGION(start, bytes); }
inline void unpoison(std::byte* start, size_t bytes) { ASAN_UNPOISON_MEMORY_REGION(start, bytes); }
#else
constexpr size_t kPoisonedGap = 0;
inline void poison(std::byte*, size_t) {}
inline void unpoison(std::byte*, size_t) {}
#endif

}  // namespace uif::runtime
