#include "runtime/scratch.h"

#include <algorithm>
#include <cstdint>
#include <new>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/poison.h"

namespace uif::runtime {
namespace {

constexpr size_t kSmallestChunk = size_t{256} << 10;
constexpr size_t kMostKept = size_t{64} << 20;  // One unusual call must not cost memory for good.

}  // namespace

// Growing adds a chunk, so that earlier pointers stay valid. When the last frame ends, several chunks are
// dropped, and the next call gets one that would have held everything.
struct Scratch::Arena {
  std::vector<Buffer> chunks;
  size_t chunk = 0, used = 0;  // The top of the stack.
  size_t peak = 0;             // The most that was in use at once.
  size_t below = 0;            // What is in use in the chunks under the top one.
  int frames = 0;

  static Arena& of_this_thread() {
    thread_local Arena arena;
    return arena;
  }

  void advance(size_t bytes) {
    const size_t next = chunks.empty() ? 0 : chunk + 1;
    if (next == chunks.size() || chunks[next].size() < bytes) {
      chunks.resize(next);
      chunks.emplace_back(std::max({bytes, kSmallestChunk, next == 0 ? peak : 0}));
      poison(chunks[next].data(), chunks[next].size());
    }
    below += used;
    chunk = next;
    used = 0;
  }
};

Scratch::Scratch()
    : arena_(Arena::of_this_thread()), chunk_(arena_.chunk), used_(arena_.used), below_(arena_.below) {
  ++arena_.frames;
}

Scratch::~Scratch() {
  std::vector<Buffer>& chunks = arena_.chunks;
  for (size_t i = chunk_; kPoisonedGap > 0 && i <= arena_.chunk && i < chunks.size(); ++i) {
    const size_t start = i == chunk_ ? used_ : 0;
    poison(chunks[i].data() + start, (i == arena_.chunk ? arena_.used : chunks[i].size()) - start);
  }
  arena_.chunk = chunk_;
  arena_.used = used_;
  arena_.below = below_;
  if (--arena_.frames > 0) return;
  if (chunks.size() > 1 || arena_.peak > kMostKept) chunks.clear();
  if (arena_.peak > kMostKept) arena_.peak = 0;
}

std::byte* Scratch::take(size_t bytes) {
  if (bytes > SIZE_MAX / 2) throw std::bad_alloc();
  const size_t padded = (bytes + kPoisonedGap + Buffer::kAlignment - 1) & ~(Buffer::kAlignment - 1);
  if (arena_.chunks.empty() || padded > arena_.chunks[arena_.chunk].size() - arena_.used) {
    arena_.advance(padded);
  }
  std::byte* memory = arena_.chunks[arena_.chunk].data() + arena_.used;
  arena_.used += padded;
  arena_.peak = std::max(arena_.peak, arena_.below + arena_.used);
  unpoison(memory, bytes);
  return memory;
}

}  // namespace uif::runtime
