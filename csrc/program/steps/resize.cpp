// Positions are computed in float32, as ONNX Runtime's are: where one falls between two cells, rounding
// picks the cell.
#include <cmath>

#include "program/kinds.h"
#include "program/moves.h"
#include "program/resampling.h"

namespace uif::program {
namespace {

using ops::tensor::in_turn;
using ops::tensor::ResizeAxis;

enum class Mode { nearest, linear, cubic };
enum class Coordinates { half_pixel, symmetric, pytorch, tensorflow, corners, asymmetric };
enum class Rounding { prefer_floor, prefer_ceil, floor, ceil };
enum class Policy { stretch, not_larger, not_smaller };

struct Stretch {
  int64_t old_size, size;
  float scale;
};

class Resize {
 public:
  explicit Resize(const Parameter& p)
      : mode_(p["mode"].choice<Mode>({"nearest", "linear", "cubic"})),
        coordinates_(
            p["coordinates"].choice<Coordinates>({"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                                  "tf_half_pixel_for_nn", "align_corners", "asymmetric"})),
        rounding_(
            p["rounding"].choice<Rounding>({"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        policy_(p["policy"].choice<Policy>({"stretch", "not_larger", "not_smaller"})),
        axes_(p["axes"].integers()),
        cubic_a_(p["cubic_a"].real()),
        inside_only_(p["inside_only"].flag()),
        antialias_(p["antialias"].flag()) {}

  void operator()(Run& run) const {
    const Tensor& x = run.input(0);
    Sizes axes = axes_.empty() ? plain_order(x.rank()) : axes_, shape = x.shape;
    std::vector<Stretch> stretches;
    for (int64_t& axis : axes) {
      axis = axis_index(axis, x.rank());
      if (axes.part(0, &axis - axes.begin()).contains(axis)) fail({"axes=", axes_, " names an axis twice"});
      stretches.push_back({x.shape[axis], 0, 1});
    }
    choose_sizes(run, stretches);
    std::vector<Resampling> changes;
    for (int i = 0; i < axes.size(); ++i) {
      const Stretch stretch = stretches[static_cast<size_t>(i)];
      shape[axes[i]] = stretch.size;
      if (stretch.size == stretch.old_size && stretch.scale == 1) continue;
      changes.push_back({static_cast<int>(axes[i]), stretch.size, [this, &run, stretch] {
                           return mode_ == Mode::nearest ? nearest_cells(run, stretch)
                                                         : blended_cells(run, stretch);
                         }});
    }
    run.check_size(x.type, shape);
    run.give(resample(run, x, changes, mode_ != Mode::nearest));
  }

 private:
  void choose_sizes(const Run& run, std::vector<Stretch>& stretches) const {
    const std::vector<double> scales = run.optional(1) ? read_reals(run.input(1)) : std::vector<double>();
    const Sizes sizes = read_integers(run.optional(2));
    if (scales.empty() == sizes.empty() ||
        scales.size() + static_cast<size_t>(sizes.size()) != stretches.size())
      fail({"either scales (", scales.size(), " given) or sizes (", sizes, ") must have ", stretches.size(),
            " entries"});
    const auto whole = [](float size) { return static_cast<int64_t>(std::clamp(size, -0x1p62f, 0x1p62f)); };
    for (size_t i = 0; i < stretches.size(); ++i) {
      auto& [old_size, size, scale] = stretches[i];
      if (scales.empty()) {
        size = sizes[static_cast<int64_t>(i)];
        if (size < 0) fail({"sizes=", sizes, " has a negative size"});
        if (old_size) scale = static_cast<float>(static_cast<double>(size) / static_cast<double>(old_size));
      } else {
        scale = static_cast<float>(scales[i]);
        if (!(scale > 0 && scale < HUGE_VALF)) fail({"scales must be positive, not ", scales[i]});
        size = scale == 1 ? old_size : whole(scale * static_cast<float>(old_size));
      }
    }
    if (sizes.empty() || policy_ == Policy::stretch) return;
    const auto [least, most] = std::minmax_element(stretches.begin(), stretches.end(),
                                                   [](Stretch a, Stretch b) { return a.scale < b.scale; });
    const float common = (policy_ == Policy::not_larger ? least : most)->scale;
    for (Stretch& each : stretches)
      each = {each.old_size, whole(common * static_cast<float>(each.old_size) + 0.5f), common};
  }

  // Where an output cell lies in the input.
  float centre(const Stretch& stretch, int64_t cell) const {
    const auto x = static_cast<float>(cell), old_size = static_cast<float>(stretch.old_size),
               size = static_cast<float>(stretch.size);
    switch (coordinates_) {
      case Coordinates::symmetric:
        return (old_size - size / stretch.scale) / 2 + (x + 0.5f) / stretch.scale - 0.5f;
      case Coordinates::tensorflow:
        return (x + 0.5f) / stretch.scale;
      case Coordinates::corners:
        return x * (old_size - 1) / std::max(size - 1, 1.0f);
      case Coordinates::asymmetric:
        return x / stretch.scale;
      default:
        return coordinates_ == Coordinates::pytorch && size <= 1 ? x : (x + 0.5f) / stretch.scale - 0.5f;
    }
  }

  ResizeAxis nearest_cells(const Run& run, const Stretch& stretch) const {
    ResizeAxis table = reserve_table(run, stretch.size, 1, false);
    in_turn(0, stretch.size, [&](int64_t cell) {
      const float x = centre(stretch, cell);
      const float source = rounding_ == Rounding::prefer_floor  ? std::ceil(x - 0.5f)
                           : rounding_ == Rounding::prefer_ceil ? std::floor(x + 0.5f)
                           : rounding_ == Rounding::floor       ? std::floor(x)
                                                                : std::ceil(x);
      table.sources.push_back(std::clamp<int64_t>(static_cast<int64_t>(source), 0, stretch.old_size - 1));
    });
    return table;
  }

  double weight(double distance) const {
    const double a = cubic_a_;
    if (mode_ == Mode::linear) return std::max(1 - distance, 0.0);
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? ((distance - 5) * distance + 8) * distance * a - 4 * a : 0;
  }

  ResizeAxis blended_cells(const Run& run, const Stretch& stretch) const {
    const double width = antialias_ ? std::max(1.0 / stretch.scale, 1.0) : 1;  // of the filter
    const auto reach = static_cast<int64_t>(std::ceil((mode_ == Mode::linear ? 1 : 2) * width));
    ResizeAxis table = reserve_table(run, stretch.size, 2 * reach, true);
    std::vector<double> weights;
    weights.reserve(static_cast<size_t>(table.taps));
    const auto add_cell = [&](int64_t cell) {
      const double x = centre(stretch, cell);
      const auto below = static_cast<int64_t>(std::floor(x));
      double total = 0;
      weights.clear();
      in_turn(below + 1 - reach, below + 1 + reach, [&](int64_t place) {
        table.sources.push_back(std::clamp<int64_t>(place, 0, stretch.old_size - 1));
        const bool counts = !inside_only_ || place == table.sources.back();
        total += weights.emplace_back(counts ? weight(std::abs(static_cast<double>(place) - x) / width) : 0);
      });
      in_turn(0, table.taps, [&](int64_t tap) {
        table.weights.push_back(static_cast<float>(weights[static_cast<size_t>(tap)] / total));
      });
    };
    in_turn(0, stretch.size, add_cell, table.taps);
    return table;
  }

  Mode mode_;
  Coordinates coordinates_;
  Rounding rounding_;
  Policy policy_;
  Sizes axes_;
  double cubic_a_;
  bool inside_only_, antialias_;
};

const Kind kResize("resize", [](const Parameter& p) -> Work { return Resize(p); });

}  // namespace
}  // namespace uif::program
