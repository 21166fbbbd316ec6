// What the steps that pick or place elements by index have in common.
#pragma once

#include <cstring>

#include "ops/tensor/plain.h"
#include "ops/tensor/split.h"
#include "program/run.h"

namespace uif::program {

[[noreturn]] void fail_index(int64_t index, int axis, int64_t size);

// A negative one counts from the end.
inline int64_t checked_index(int64_t index, int axis, int64_t size) {
  if (index < -size || index >= size) fail_index(index, axis, size);
  return index < 0 ? index + size : index;
}

Tensor wide_indices(Run& run, const Tensor& indices);  // as int64
Sizes distinct_axes(const Sizes& given, int rank);     // counted from the start
int64_t read_integer(const Tensor& x, const char* name);
// For a step whose sizes follow from the values of a whole tensor, which a rehearsal may not have.
void require_values(const Run& run);

// Numbers the slices that `indices` picks. It has `count` coordinates for each of `slices`, on the axes of
// `shape` from `first` on. With `batches`, it has that many equal parts, each for its own block of slices.
Tensor places_of(Run& run, const Tensor& indices, int64_t slices, const Sizes& shape, int first, int count,
                 int64_t batches = 1);

// Where line `line` along `axis` starts, in bytes. The lines are numbered in C order.
inline int64_t line_start(int64_t line, const Sizes& shape, int axis, const Sizes& strides) {
  int64_t offset = 0;
  for (int other = shape.size() - 1; line > 0; --other) {
    if (other == axis || shape[other] == 1) continue;
    offset += line % shape[other] * strides[other];
    line /= shape[other];
  }
  return offset;
}

void move_long_slice(std::byte* to, const std::byte* from, int64_t bytes);

// Calls body(move), where move(to, from) copies `bytes`: with one instruction, if that is a usual element.
template <class Body>
void with_mover(int64_t bytes, const Body& body) {
  if (bytes == 4) return body([](std::byte* to, const std::byte* from) { std::memcpy(to, from, 4); });
  if (bytes == 8) return body([](std::byte* to, const std::byte* from) { std::memcpy(to, from, 8); });
  body([bytes](std::byte* to, const std::byte* from) {
    if (bytes == 1) return static_cast<void>(*to = *from);
    move_long_slice(to, from, bytes);
  });
}

// Indices that have an element of `x` for each of theirs, which differs from it only along `axis`.
void check_element_indices(const Tensor& x, const Tensor& indices, int axis);

// Calls body(i, offset) for each of such int64 indices, in C order, with its element's byte offset in `x`.
template <class Body>
void for_each_picked(const Tensor& x, const Tensor& indices, int axis, const Body& body) {
  if (indices.size() == 0) return;
  const int last = x.rank() - 1;
  Sizes strides = x.strides;
  strides[axis] = 0;
  ops::tensor::split(indices.size(), indices.size(), [&](int64_t i, int64_t end) {
    const Body visit = body;
    const int64_t length = indices.shape[last], index_step = indices.strides[last], step = strides[last];
    const int64_t size = x.shape[axis], stride = x.strides[axis];
    for (int64_t line = i / length, column = i % length; i < end; ++line, column = 0) {
      const std::byte* const picks = indices.data() + line_start(line, indices.shape, last, indices.strides);
      const int64_t start = line_start(line, indices.shape, last, strides);
      for (const int64_t stop = std::min(end, i + length - column); i < stop; ++i, ++column) {
        const int64_t index = *reinterpret_cast<const int64_t*>(picks + column * index_step);
        visit(i, start + column * step + checked_index(index, axis, size) * stride);
      }
    }
  });
}

}  // namespace uif::program
