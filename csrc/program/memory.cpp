#include "program/memory.h"

#include <algorithm>
#include <functional>

#include "ops/arithmetic.h"

namespace uif::program {
namespace {

constexpr int64_t kSmallestPiece = 64 << 10;
// Room to spare costs only addresses until it is touched, and saves growing again at a larger size.
constexpr int64_t kMostToSpare = 256 << 20;

int64_t padded(int64_t bytes) { return ops::round_up(std::max<int64_t>(bytes, 1), ops::kCacheLine); }

}  // namespace

Lease Memory::take(int64_t bytes, Home home) {
  if (unused_.empty()) {
    // With this room, releasing a block never allocates.
    if (unused_.capacity() <= blocks_.size()) unused_.reserve(2 * blocks_.size() + 1);
    gaps_.reserve(unused_.capacity() + pieces_.size());
    unused_.push_back(&blocks_.emplace_back(Lease::Block{this, nullptr, 0, 0, {}}));
  }
  Lease::Block* block = unused_.back();
  if (home == Home::own) block->own = runtime::Buffer(static_cast<size_t>(padded(bytes)));
  block->data = home == Home::arena ? place(padded(bytes)) : block->own.data();
  block->bytes = bytes;
  unused_.pop_back();
  return Lease(block);
}

std::byte* Memory::place(int64_t bytes) {
  auto gap = std::find_if(gaps_.begin(), gaps_.end(), [&](Gap gap) { return gap.end - gap.begin >= bytes; });
  if (gap == gaps_.end()) {
    const int64_t needed = std::max(bytes, pieces_.empty() ? peak_ : 0);
    const int64_t size = needed + std::clamp(std::max(3 * needed, capacity_), kSmallestPiece, kMostToSpare);
    gaps_.reserve(unused_.capacity() + pieces_.size() + 1);
    // The line left over keeps the gaps of two pieces from ever meeting.
    std::byte* begin = pieces_.emplace_back(static_cast<size_t>(size + ops::kCacheLine)).data();
    capacity_ += size;
    const auto is_above = [&](Gap other) { return std::less<>()(begin, other.begin); };
    gap = gaps_.insert(std::find_if(gaps_.begin(), gaps_.end(), is_above), {begin, begin + size});
  }
  std::byte* data = std::exchange(gap->begin, gap->begin + bytes);
  if (gap->begin == gap->end) gaps_.erase(gap);
  in_use_ += bytes;
  peak_ = std::max(peak_, in_use_);
  return data;
}

void Memory::release(Lease::Block* block) noexcept {
  unused_.push_back(block);
  if (block->own.data()) {
    block->own = {};
  } else if (block->data) {
    const Gap freed{block->data, block->data + padded(block->bytes)};
    in_use_ -= freed.end - freed.begin;
    const auto next = std::lower_bound(gaps_.begin(), gaps_.end(), freed,
                                       [](Gap a, Gap b) { return std::less<>()(a.begin, b.begin); });
    const bool joins_last = next != gaps_.begin() && next[-1].end == freed.begin;
    const bool joins_next = next != gaps_.end() && next->begin == freed.end;
    if (joins_last) {
      next[-1].end = joins_next ? next->end : freed.end;
      if (joins_next) gaps_.erase(next);
    } else if (joins_next) {
      next->begin = freed.begin;
    } else {
      gaps_.insert(next, freed);
    }
  }
}

void Memory::settle() {
  if (pieces_.size() <= 1) return;
  pieces_.clear();
  gaps_.clear();
  capacity_ = 0;
}

}  // namespace uif::program
