// Temporary memory from a stack that each thread keeps between calls.
#pragma once

#include <cstddef>

namespace uif::runtime {

// A frame on this thread's stack. Frames nest, and only the innermost may take.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  // Uninitialised, 64-byte aligned, never null, and valid until this frame ends. Throws std::bad_alloc.
  std::byte* take(size_t bytes);

 private:
  struct Arena;

  Arena& arena_;
  size_t chunk_, used_, below_;  // The top of the stack when this frame began.
};

}  // namespace uif::runtime
