#include "program/ranking.h"

#include <algorithm>

namespace uif::program {
namespace {

constexpr int64_t kUnchecked = 1 << 17;

struct ComesFirst {
  bool operator()(const Ranked& a, const Ranked& b) const {
    return a.key > b.key || (a.key == b.key && a.index < b.index);
  }
};

}  // namespace

void select_first(Ranked* begin, Ranked* end, int64_t count) {
  if (end - begin <= kUnchecked) return std::nth_element(begin, begin + count - 1, end, ComesFirst());
  int64_t compared = 0;
  std::nth_element(begin, begin + count - 1, end, [&](const Ranked& a, const Ranked& b) {
    if (++compared % kUnchecked == 0) runtime::check_interrupt();
    return ComesFirst()(a, b);
  });
}

void sort_by_rank(Ranked* begin, Ranked* end) {
  if (end - begin <= kUnchecked) return std::sort(begin, end, ComesFirst());
  const int64_t half = (end - begin) / 2;
  select_first(begin, end, half);
  sort_by_rank(begin, begin + half);
  sort_by_rank(begin + half, end);
}

}  // namespace uif::program
