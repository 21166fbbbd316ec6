// Non-maximum suppression: of boxes that overlap too much, only the one with the best score stays.
#include "program/arithmetic.h"
#include "program/indices.h"
#include "program/kinds.h"
#include "program/moves.h"
#include "program/ranking.h"

namespace uif::program {
namespace {

struct Box {
  float low[2], high[2];

  // Of two opposite corners, or of a centre and sizes.
  Box(const float* given, bool is_centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = given[axis], b = given[axis + 2];
      low[axis] = is_centred ? a - b / 2 : std::min(a, b);
      high[axis] = is_centred ? a + b / 2 : std::max(a, b);
    }
  }
  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

// In blocks that the compiler compares with a box all at once. An unused place overlaps nothing.
class KeptBoxes {
 public:
  void add(const Box& box) {
    const size_t place = count_++ % kBlock;
    Block& block = place ? blocks_.back() : blocks_.emplace_back();
    for (int axis = 0; axis < 2; ++axis)
      block.low[axis][place] = box.low[axis], block.high[axis][place] = box.high[axis];
    block.area[place] = box.area();
  }

  bool overlap(const Box box, float threshold) const {
    const float area = box.area();
    for (const Block& block : blocks_) {
      int hits = 0;
      for (size_t i = 0; i < kBlock; ++i) {
        const auto extent = [&](int axis) {
          const float low = block.low[axis][i], high = block.high[axis][i];
          return (high < box.high[axis] ? high : box.high[axis]) -
                 (low > box.low[axis] ? low : box.low[axis]);
        };
        const float height = extent(0), width = extent(1), shared = height * width;
        hits += (height > 0) & (width > 0) & (shared / (area + block.area[i] - shared) > threshold);
      }
      if (hits) return true;
    }
    return false;
  }

 private:
  static constexpr size_t kBlock = 16;
  struct Block {
    float low[2][kBlock], high[2][kBlock], area[kBlock];
  };

  std::vector<Block> blocks_;
  size_t count_ = 0;
};

struct Suppression {
  bool is_centred;
  int64_t most;
  float overlap;
  std::optional<float> least_score;

  // The boxes that stay, for one class of one image.
  std::vector<int64_t> operator()(const float* boxes, const float* scores, int64_t count) const {
    std::vector<Ranked> candidates;
    ops::tensor::in_turn(0, count, [&](int64_t i) {
      if (!least_score || scores[i] > *least_score) candidates.push_back({rank_key(scores[i]), i});
    });
    std::vector<int64_t> chosen;
    KeptBoxes kept;
    Ranked *const begin = candidates.data(), *const end = begin + candidates.size(), *sorted = begin;
    for (Ranked* next = begin; next < end && static_cast<int64_t>(chosen.size()) < most; ++next) {
      if (next == sorted) {  // Often the best few are enough, so they are sorted in growing batches.
        sorted += std::min<int64_t>(end - next, 2 * std::min(most, count) + 3 * (next - begin));
        if (sorted < end) select_first(next, end, sorted - next);
        sort_by_rank(next, sorted);
      }
      if ((next - begin) % 64 == 0) runtime::check_interrupt();
      const Box box(boxes + 4 * next->index, is_centred);
      if (kept.overlap(box, overlap)) continue;
      kept.add(box);
      chosen.push_back(next->index);
    }
    return chosen;
  }
};

std::optional<float> read_threshold(const Tensor* x) {
  if (!x) return std::nullopt;
  if (x->size() != 1) fail({"a threshold must be one number, not an array of shape ", x->shape});
  return static_cast<float>(read_reals(*x)[0]);
}

const Kind kSuppress("suppress", [](const Parameter& p) -> Work {
  return [is_centred = p["is_centred"].flag()](Run& run) {
    require_type(run.input(0), Type::f32);
    require_type(run.input(1), Type::f32);
    const Sizes& shape = run.input(1).shape;
    if (shape.size() != 3 || run.input(0).shape != Sizes{shape[0], shape[2], 4})
      fail({"expected boxes of shape (batch, count, 4) and scores of shape (batch, classes, count)"});
    const Suppression suppress{
        is_centred, run.optional(2) ? read_integer(run.input(2), "max_output_boxes_per_class") : 0,
        read_threshold(run.optional(3)).value_or(0.0f), read_threshold(run.optional(4))};
    if (!(suppress.overlap >= 0 && suppress.overlap <= 1))
      fail({"iou_threshold=", suppress.overlap, " must be from 0 to 1"});
    const Tensor boxes = contiguous(run, run.input(0)), scores = contiguous(run, run.input(1));
    require_values(run);

    const int64_t classes = shape[1], count = shape[2], lists = count ? shape[0] * classes : 0;
    std::vector<std::vector<int64_t>> chosen(static_cast<size_t>(lists));
    run.launch("", [&] {
      ops::tensor::split(lists, scores.size(), [&](int64_t first, int64_t end) {
        for (int64_t i = first; i < end; ++i) {
          chosen.data()[i] =
              suppress(boxes.as<float>() + i / classes * count * 4, scores.as<float>() + i * count, count);
        }
      });
    });
    int64_t total = 0;
    for (const std::vector<int64_t>& list : chosen) total += static_cast<int64_t>(list.size());
    Tensor out = run.allocate(Role::dense_result, Type::i64, {total, 3});
    int64_t* row = out.as<int64_t>();
    for (int64_t i = 0; run.computes() && i < lists; ++i) {
      for (const int64_t box : chosen.data()[i]) *row++ = i / classes, *row++ = i % classes, *row++ = box;
    }
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
