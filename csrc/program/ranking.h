// One order for the steps that rank values: NaN is the largest, the zeros are equal, and among equals the
// lower index comes first.
#pragma once

#include <cstring>
#include <type_traits>

#include "ops/tensor/element_type.h"
#include "runtime/interrupt.h"

namespace uif::program {

// Larger values have larger keys. `T` is a widened type.
template <class T>
std::uint64_t rank_key(T x) {
  constexpr std::uint64_t kSign = std::uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    const double wide = static_cast<double>(x) + 0.0;
    std::uint64_t bits;
    std::memcpy(&bits, &wide, sizeof bits);
    return x != x ? ~std::uint64_t{0} : bits & kSign ? ~bits : bits | kSign;
  } else {
    return static_cast<std::uint64_t>(x) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

struct Ranked {
  std::uint64_t key;
  int64_t index;
};

// Moves the first `count` in rank to the front, the last of them to its own place.
void select_first(Ranked* begin, Ranked* end, int64_t count);
void sort_by_rank(Ranked* begin, Ranked* end);

}  // namespace uif::program
