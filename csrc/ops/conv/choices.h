// Remembers which algorithm suits each of a layer's recent shapes. It takes no lock and never grows.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace uif::ops {

class Choices {
 public:
  // What was stored under this hash, or -1.
  int find(std::uint64_t hash) const {
    for (const auto& slot : sets_[hash % kSets]) {
      const std::uint64_t entry = slot.load(std::memory_order_relaxed);
      if (entry >> 8 == hash >> 8) return static_cast<int>(entry & 0xff) - 1;
    }
    return -1;
  }

  // `choice` is below 255. It takes the place of the oldest in its set.
  void store(std::uint64_t hash, int choice) {
    const unsigned way = stored_[hash % kSets].fetch_add(1, std::memory_order_relaxed) % kWays;
    sets_[hash % kSets][way].store(hash >> 8 << 8 | static_cast<std::uint64_t>(choice + 1),
                                   std::memory_order_relaxed);
  }

 private:
  static constexpr unsigned kSets = 16, kWays = 8;

  std::array<std::array<std::atomic<std::uint64_t>, kWays>, kSets> sets_{};
  std::array<std::atomic<unsigned>, kSets> stored_{};
};

}  // namespace uif::ops
