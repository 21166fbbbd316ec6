#include "program/memory.h"

#include <algorithm>
#include <functional>

#include "ops/arithmetic.h"
#include "runtime/poison.h"

namespace uif::program {
namespace {

constexpr int64_t kSmallestPiece = 64 << 10;
// Room to spare costs only addresses until it is touched, and saves growing again at a larger size.
constexpr int64_t kMostToSpare = 256 << 20;
// One unusual run must not cost memory for good, nor may sizes that alternate pay for new pages each time.
constexpr int64_t kAlwaysKept = 64 << 20;
constexpr int kMostLeanRuns = 16;

int64_t padded(int64_t bytes) {
  return ops::round_up(std::max<int64_t>(bytes, 1) + int64_t{runtime::kPoisonedGap}, ops::kCacheLine);
}

}  // namespace

Lease Memory::take(int64_t bytes, Home home) {
  if (unused_.empty()) {
    // With this room, releasing a block never allocates.
    if (unused_.capacity() <= blocks_.size()) unused_.reserve(2 * blocks_.size() + 1);
    gaps_.reserve(unused_.capacity() + pieces_.size());
    unused_.push_back(&blocks_.emplace_back(Lease::Block{this, nullptr, 0, 0, {}}));
  }
  Lease::Block* block = unused_.back();
  if (home == Home::own) block->own = runtime::Buffer(static_cast<size_t>(std::max<int64_t>(bytes, 1)));
  block->data = home == Home::arena ? place(padded(bytes)) : block->own.data();
  block->bytes = bytes;
  if (home == Home::arena) runtime::unpoison(block->data, static_cast<size_t>(bytes));
  held_ += bytes;
  unused_.pop_back();
  return Lease(block);
}

std::byte* Memory::place(int64_t bytes) {
  auto gap = std::find_if(gaps_.begin(), gaps_.end(), [&](Gap gap) { return gap.end - gap.begin >= bytes; });
  if (gap == gaps_.end()) {
    const int64_t needed = std::max(bytes, pieces_.empty() ? wanted_ : 0);
    const int64_t size = needed + std::clamp(std::max(3 * needed, capacity_), kSmallestPiece, kMostToSpare);
    gaps_.reserve(unused_.capacity() + pieces_.size() + 1);
    // The line left over keeps the gaps of two pieces from ever meeting.
    std::byte* begin = pieces_.emplace_back(static_cast<size_t>(size + ops::kCacheLine)).data();
    runtime::poison(begin, pieces_.back().size());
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
  held_ -= block->bytes;
  if (block->own.data()) {
    block->own = {};
  } else if (block->data) {
    const Gap freed{block->data, block->data + padded(block->bytes)};
    runtime::poison(block->data, static_cast<size_t>(block->bytes));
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
  const int64_t peak = std::exchange(peak_, 0);
  wanted_ = std::max(wanted_, peak);
  lean_runs_ = wanted_ > kAlwaysKept && peak < wanted_ / 4 ? lean_runs_ + 1 : 0;
  if (lean_runs_ == kMostLeanRuns) {
    wanted_ = peak;
    lean_runs_ = 0;
  } else if (pieces_.size() > 1) {
    // Gaps may be why the first piece was too small, and then the peak alone would never be enough.
    wanted_ = std::max(wanted_, static_cast<int64_t>(pieces_[0].size()));
  } else {
    return;
  }
  pieces_.clear();
  gaps_.clear();
  capacity_ = 0;
}

}  // namespace uif::program
