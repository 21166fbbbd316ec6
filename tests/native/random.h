// Seeded choices that are the same with every standard library, so that a case can be replayed anywhere.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace uif::testing {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  // SplitMix64.
  std::uint64_t bits() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }
  std::int64_t between(std::int64_t first, std::int64_t last) {
    return first + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(last - first + 1));
  }
  bool one_in(int chances) { return between(1, chances) == 1; }
  double signed_unit() { return static_cast<double>(static_cast<std::int64_t>(bits())) * 0x1p-63; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }

 private:
  std::uint64_t state_;
};

}  // namespace uif::testing
