// A vector that stays off the heap while it is short, as shapes nearly always are.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <iterator>
#include <vector>

#include "kernels/types.h"

namespace uif::ops {

template <class T, int Short>
class SmallVector {
 public:
  SmallVector() = default;
  explicit SmallVector(int64_t count, const T& value = {}) { resize(count, value); }
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.end()); }
  template <class Iterator, class = typename std::iterator_traits<Iterator>::iterator_category>
  SmallVector(Iterator first, Iterator last) {
    append(first, last);
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return size_ <= Short ? short_ : long_.data(); }
  const T* begin() const { return size_ <= Short ? short_ : long_.data(); }
  T* end() { return begin() + size_; }
  const T* end() const { return begin() + size_; }
  T& operator[](int64_t index) { return begin()[index]; }
  const T& operator[](int64_t index) const { return begin()[index]; }
  T& back() { return end()[-1]; }
  const T& back() const { return end()[-1]; }

  bool contains(const T& value) const { return std::find(begin(), end(), value) != end(); }
  bool operator==(const SmallVector& other) const {
    return std::equal(begin(), end(), other.begin(), other.end(), [](T a, T b) { return a == b; });
  }
  bool operator!=(const SmallVector& other) const { return !(*this == other); }
  SmallVector part(int64_t first, int64_t last) const { return {begin() + first, begin() + last}; }

  void push_back(T value) {
    if (size_ < Short) {
      short_[size_] = std::move(value);
    } else {
      if (size_ == Short) long_.assign(short_, short_ + Short);
      long_.push_back(std::move(value));
    }
    ++size_;
  }
  template <class Iterator>
  void append(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  void insert(int64_t index, T value) {
    push_back(std::move(value));
    std::rotate(begin() + index, end() - 1, end());
  }
  // Only grows.
  void resize(int64_t count, const T& value = {}) {
    while (size_ < count) push_back(value);
  }

 private:
  T short_[Short]{};
  int size_ = 0;
  std::vector<T> long_;
};

using Sizes = SmallVector<int64_t, 8>;

inline Sizes operator+(Sizes first, const Sizes& second) {
  first.append(second.begin(), second.end());
  return first;
}

inline int64_t product_of(const Sizes& sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) product *= size;
  return product;
}

}  // namespace uif::ops
