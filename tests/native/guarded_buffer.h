// Memory between two pages that fault when touched.
#pragma once

#include <cstddef>

namespace uif::testing {

class GuardedBuffer {
 public:
  // The data touches the guard after it, or else the one before it.
  GuardedBuffer(std::size_t size, bool touch_end);
  ~GuardedBuffer();
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  void forbid_writing();

 private:
  std::size_t size_, usable_;
  std::byte *pages_, *data_;
};

}  // namespace uif::testing
