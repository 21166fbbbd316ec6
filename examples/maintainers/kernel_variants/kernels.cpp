// Compiled once a variant. The compiler vectorises the loop with whatever that variant allows.
#include <cstddef>
#include <cstdint>

namespace example::UIF_VARIANT {

uint64_t squared_distance(const uint8_t* a, const uint8_t* b, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count; ++i) {
    const int difference = a[i] - b[i];
    sum += static_cast<uint32_t>(difference * difference);
  }
  return sum;
}

}  // namespace example::UIF_VARIANT
