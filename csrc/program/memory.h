// The memory of one run's tensors. A block is placed when a step asks for it, in the lowest gap that holds
// it, and is free again when its last view goes. So nothing is planned, and every size costs the same.
#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "kernels/types.h"
#include "runtime/buffer.h"

namespace uif::program {

class Memory;

// A share in a block. It belongs to one thread, and must not outlive the Memory.
class Lease {
 public:
  struct Block {
    Memory* owner;
    std::byte* data;  // null in a rehearsal
    int64_t bytes;
    int shares;
    runtime::Buffer own;  // for a block that may leave as a result
  };

  Lease() = default;
  explicit Lease(Block* block) : block_(block) { ++block_->shares; }
  Lease(const Lease& other) : block_(other.block_) {
    if (block_) ++block_->shares;
  }
  Lease(Lease&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  Lease& operator=(Lease other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  inline ~Lease();

  Block* block() const { return block_; }
  bool is_sole() const { return block_ && block_->shares == 1; }

 private:
  Block* block_ = nullptr;
};

class Memory {
 public:
  enum class Home { arena, own, nowhere };

  Lease take(int64_t bytes, Home home);
  int64_t held() const { return held_; }  // the bytes of all live blocks
  // Between runs. An arena that had to grow in pieces is dropped, and the next run gets it in one. So is a
  // large one that has long been mostly idle.
  void settle();

 private:
  friend class Lease;
  struct Gap {
    std::byte *begin, *end;
  };

  std::byte* place(int64_t bytes);
  void release(Lease::Block* block) noexcept;

  std::vector<runtime::Buffer> pieces_;
  std::vector<Gap> gaps_;  // by address
  std::deque<Lease::Block> blocks_;
  std::vector<Lease::Block*> unused_;
  int64_t held_ = 0;
  int64_t capacity_ = 0, in_use_ = 0, peak_ = 0;  // of the arena; the peak is this run's
  int64_t wanted_ = 0;                            // by the runs so far
  int lean_runs_ = 0;
};

inline Lease::~Lease() {
  if (block_ && --block_->shares == 0) block_->owner->release(block_);
}

}  // namespace uif::program
