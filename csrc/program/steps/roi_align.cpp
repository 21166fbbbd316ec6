// Pools each region of an image into bins, each of which is sampled bilinearly on a grid of its own.
// With "whole_cells" a bin is instead the maximum of the pixels it touches, and a region starts with its
// image.
#include <cmath>

#include "program/arithmetic.h"
#include "program/indices.h"
#include "program/kinds.h"
#include "program/moves.h"
#include "program/sampling.h"

namespace uif::program {
namespace {

using ops::tensor::in_turn;

constexpr int64_t kMostSamples = 1 << 20;  // on one axis of one bin

template <class T>
struct Tap {
  int64_t cell;
  T weight;
};

class RoiAlign {
 public:
  explicit RoiAlign(const Parameter& p)
      : bins_{p["height"].integer(), p["width"].integer()},
        samples_(p["samples"].integer()),
        scale_(p["scale"].real()),
        half_pixel_(p["half_pixel"].flag()),
        whole_cells_(p["whole_cells"].flag()),
        combination_(p["is_max"].flag() ? Combination::largest : Combination::sum) {}

  void operator()(Run& run) const {
    const Tensor& x = run.input(0);
    if (!is_real(x.type)) fail({"this operator needs floats, not ", x.type}, Failure::of_types);
    require_same_type(x, run.input(1));
    const Tensor& given = run.input(1);
    if (x.rank() != 4 || given.rank() != 2 || given.shape[1] != 4 + whole_cells_)
      fail({"expected images of four axes, and regions of shape (count, ", 4 + whole_cells_, ")"});
    if (!whole_cells_ && run.input(2).shape != Sizes{given.shape[0]})
      fail({"regions of shape ", given.shape, " need ", given.shape[0], " batch indices"});
    const Tensor image = sampled_image(run, x, combination_);
    const Tensor regions =
        contiguous(run, cast(run, Role::temporary, given.sliced(1, whole_cells_, 4), image.type));
    const Tensor owners =
        contiguous(run, whole_cells_ ? cast(run, Role::temporary, given.sliced(1, 0, 1), Type::i64)
                                     : wide_indices(run, run.input(2)));
    const Tensor out = run.allocate(Role::dense_result, image.type,
                                    {owners.size(), x.shape[1], bins_[0], bins_[1]}, channels_last_order(4));
    if (out.size() > 0 && x.size() == 0) fail({"the input is empty, so it has nothing to sample"});
    run.launch("", [&] {
      constexpr int64_t kUsualTaps = 8;
      ops::tensor::split(out.size() ? owners.size() : 0, out.size() * kUsualTaps,
                         [&](int64_t first, int64_t end) {
                           if (image.type == Type::f32)
                             return pool<float>(run, image, regions, owners, out, first, end);
                           pool<double>(run, image, regions, owners, out, first, end);
                         });
    });
    run.give(cast(run, Role::dense_result, out, x.type));
  }

 private:
  template <class T>
  void list_cells(const T* region, int axis, int64_t bin, int64_t size, std::vector<Tap<T>>& taps) const {
    const auto edge = [&](int place) { return std::round(region[place] * static_cast<T>(scale_)); };
    const T start = edge(1 - axis),
            length = std::max<T>(edge(3 - axis) - start + 1, 1) / static_cast<T>(bins_[axis]);
    const auto inside = [&](T x) {
      return x > 0 ? std::min(static_cast<int64_t>(std::min(x, T(0x1p62))), size) : 0;
    };
    taps.clear();
    in_turn(inside(start + std::floor(static_cast<T>(bin) * length)),
            inside(start + std::ceil(static_cast<T>(bin + 1) * length)),
            [&](int64_t cell) { taps.push_back({cell, 1}); });
  }

  // The taps of one bin on one axis. In an average, those of one cell are joined.
  template <class T>
  void list_taps(const T* region, int axis, int64_t bin, int64_t size, std::vector<Tap<T>>& taps) const {
    if (whole_cells_) return list_cells(region, axis, bin, size, taps);
    const auto edge = [&](int place) {
      return region[place] * static_cast<T>(scale_) - T(half_pixel_ ? 0.5 : 0);
    };
    const T start = edge(1 - axis), extent = edge(3 - axis) - start;
    const T length = (half_pixel_ ? extent : std::max<T>(extent, 1)) / static_cast<T>(bins_[axis]);
    const T samples = samples_ > 0 ? static_cast<T>(samples_) : std::max<T>(std::ceil(length), 0);
    if (samples > kMostSamples)
      fail({"a bin would take ", samples, " samples on one axis: a region is far too large"});
    taps.clear();
    if (length != length) return taps.push_back({0, length});
    const bool averages = combination_ == Combination::sum;
    const auto add = [&](int64_t cell, T weight) {
      if (averages) weight /= samples;
      for (size_t back = 1; averages && back <= std::min<size_t>(taps.size(), 2); ++back) {
        if (Tap<T>& known = taps[taps.size() - back]; known.cell == cell)
          return static_cast<void>(known.weight += weight);
      }
      taps.push_back({cell, weight});
    };
    in_turn(0, static_cast<int64_t>(samples), [&](int64_t i) {
      const T x = start + static_cast<T>(bin) * length + (static_cast<T>(i) + T(0.5)) * length / samples;
      if (!(x >= -1 && x <= static_cast<T>(size))) {  // Such a sample is zero.
        if (!averages && (taps.empty() || taps.back().cell >= 0)) taps.push_back({-1, 0});
        return;
      }
      const int64_t below = std::clamp<int64_t>(static_cast<int64_t>(x), 0, size - 1);
      const T rest = below == size - 1 ? 0 : std::max<T>(x - static_cast<T>(below), 0);
      add(below, 1 - rest);
      add(std::min(below + 1, size - 1), rest);
    });
    for (Tap<T>& tap : taps) tap.cell = std::max<int64_t>(tap.cell, 0);
  }

  template <class T>
  void pool(const Run& run, const Tensor& image, const Tensor& regions, const Tensor& owners,
            const Tensor& out, int64_t first, int64_t end) const {
    Sampler<T> sampler(image, combination_, out, first * bins_[0] * bins_[1]);
    const int64_t down = image.strides[2], across = image.strides[3];
    std::vector<Tap<T>> rows;
    std::vector<std::vector<Tap<T>>> all_columns(static_cast<size_t>(bins_[1]));
    for (int64_t i = first; i < end; ++i) {
      const int64_t owner = owners.as<int64_t>()[i];
      if (owner < 0 || owner >= image.shape[0]) fail_index(owner, 0, image.shape[0]);
      const T* const region = regions.as<T>() + 4 * i;
      for (int64_t bin = 0; bin < bins_[1]; ++bin) {
        runtime::check_interrupt();
        list_taps(region, 1, bin, image.shape[3], all_columns.data()[bin]);
      }
      for (int64_t bin = 0; bin < bins_[0]; ++bin) {
        runtime::check_interrupt();
        list_taps(region, 0, bin, image.shape[2], rows);
        for (const std::vector<Tap<T>>& columns : all_columns) {
          const auto count = static_cast<int64_t>(rows.size() * columns.size());
          if (count > kMostSamples) run.check_size(Type::i64, {count, 2});
          auto [offsets, weights] = sampler.begin(count);
          for (const Tap<T>& row : rows) {
            for (const Tap<T>& column : columns) {
              *offsets++ = owner * image.strides[0] + row.cell * down + column.cell * across;
              *weights++ = row.weight * column.weight;
            }
          }
          sampler.finish(count);
        }
      }
    }
    sampler.flush();
  }

  int64_t bins_[2], samples_;
  double scale_;
  bool half_pixel_, whole_cells_;
  Combination combination_;
};

const Kind kRoiAlign("roi_align", [](const Parameter& p) -> Work { return RoiAlign(p); });

}  // namespace
}  // namespace uif::program
