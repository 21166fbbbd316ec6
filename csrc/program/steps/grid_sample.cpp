// Reads an image of any rank at the points of a grid, whose coordinates run from -1 to 1.
#include <cmath>

#include "ops/tensor/split.h"
#include "program/arithmetic.h"
#include "program/kinds.h"
#include "program/moves.h"
#include "program/sampling.h"

namespace uif::program {
namespace {

enum class Mode { nearest, linear, cubic };
enum class Padding { zeros, border, reflection };

class GridSample {
 public:
  explicit GridSample(const Parameter& p)
      : mode_(p["mode"].choice<Mode>({"nearest", "linear", "cubic"})),
        padding_(p["padding"].choice<Padding>({"zeros", "border", "reflection"})),
        corners_(p["corners"].flag()),
        combination_(mode_ == Mode::nearest ? Combination::copy : Combination::sum),
        width_(mode_ == Mode::nearest  ? 1
               : mode_ == Mode::linear ? 2
                                       : 4) {}

  void operator()(Run& run) const {
    const Tensor &x = run.input(0), &given = run.input(1);
    const int axes = x.rank() - 2;
    if (!is_real(given.type)) fail({"the grid must be of floats, not ", given.type}, Failure::of_types);
    if (axes < 1 || given.rank() != x.rank() || given.shape[0] != x.shape[0] || given.shape.back() != axes)
      fail({"the grid must have the input's rank and batch, and end in a coordinate for each spatial axis"});
    const Tensor image = sampled_image(run, x, combination_);
    const Type work = combination_ == Combination::copy && given.type == Type::f64 ? Type::f64
                      : combination_ == Combination::copy                          ? Type::f32
                                                                                   : image.type;
    const Tensor grid = contiguous(run, cast(run, Role::temporary, given, work));
    const Tensor out =
        run.allocate(Role::dense_result, image.type, x.shape.part(0, 2) + grid.shape.part(1, axes + 1),
                     channels_last_order(x.rank()));
    if (out.size() > 0 && x.size() == 0) fail({"the input is empty, so it has nothing to sample"});
    run.check_size(Type::i64, Sizes(axes, width_) + Sizes{2});  // the taps of one point
    run.launch("", [&] {
      if (out.size() == 0) return;
      const int64_t points = grid.size() / axes, taps = product_of(Sizes(axes, width_));
      constexpr int64_t kPointCost = 16;
      ops::tensor::split(points, out.size() * std::min<int64_t>(taps, 64) + points * kPointCost,
                         [&](int64_t first, int64_t end) {
                           if (work == Type::f32) return sample<float>(image, grid, out, taps, first, end);
                           sample<double>(image, grid, out, taps, first, end);
                         });
    });
    run.give(cast(run, Role::dense_result, out, x.type));
  }

 private:
  template <class T>
  T position(T coordinate, int64_t size) const {
    return corners_ ? (coordinate + 1) / 2 * static_cast<T>(size - 1)
                    : ((coordinate + 1) * static_cast<T>(size) - 1) / 2;
  }

  // The cell that stands for one beyond the edge, or -1.
  int64_t padded(int64_t cell, int64_t size) const {
    if (padding_ == Padding::zeros) return -1;
    if (padding_ == Padding::border || size == 1) return cell < 0 ? 0 : size - 1;
    const int64_t period = 2 * (size - corners_), place = (cell % period + period) % period;
    return place < size ? place : period - place - !corners_;
  }

  // Lists the cells around a position on one axis, and returns how many there are.
  template <class T>
  int axis_taps(T x, int64_t size, int64_t* cells, T* weights) const {
    if (x != x) return cells[0] = 0, weights[0] = x, mode_ != Mode::nearest;
    if (padding_ == Padding::border && mode_ != Mode::cubic)
      x = std::clamp<T>(x, 0, static_cast<T>(size - 1));
    x = std::clamp<T>(x, T(-0x1p60), T(0x1p60));
    const auto truncated = static_cast<int64_t>(x), below = truncated - (static_cast<T>(truncated) > x);
    const T rest = x - static_cast<T>(below);
    const int64_t first = mode_ == Mode::nearest ? below + (rest > T(0.5) || (rest == T(0.5) && below % 2))
                                                 : below + 1 - width_ / 2;
    int count = 0;
    for (int64_t cell = first; cell < first + width_; ++cell) {
      const T distance = std::abs(static_cast<T>(cell - below) - rest);
      weights[count] = mode_ == Mode::cubic ? cubic_weight(distance, T(-0.75)) : 1 - distance;
      cells[count] = cell >= 0 && cell < size ? cell : padded(cell, size);
      count += cells[count] >= 0;
    }
    return count;
  }

  template <class T>
  int64_t list_taps(const Tensor& image, const T* point, int64_t start,
                    typename Sampler<T>::Taps taps) const {
    taps.offsets[0] = start, taps.weights[0] = 1;
    int64_t count = 1;
    for (int axis = image.rank() - 1; axis >= 2; --axis) {
      int64_t cells[4];
      T weights[4];
      const int found = axis_taps(position(*point++, image.shape[axis]), image.shape[axis], cells, weights);
      for (int tap = found - 1; tap >= 0; --tap) {
        for (int64_t i = 0; i < count; ++i) {
          taps.offsets[tap * count + i] = taps.offsets[i] + cells[tap] * image.strides[axis];
          taps.weights[tap * count + i] = taps.weights[i] * weights[tap];
        }
      }
      count *= found;
    }
    return count;
  }

  template <class T>
  void sample(const Tensor& image, const Tensor& grid, const Tensor& out, int64_t most_taps, int64_t first,
              int64_t end) const {
    const int axes = image.rank() - 2;
    const int64_t each = grid.size() / axes / grid.shape[0];
    const int64_t height = image.shape[2], width = image.shape.back();
    const int64_t down = image.strides[2], across = image.strides.back();
    // In so small an image, a float holds every cell's number.
    const bool is_bilinear = axes == 2 && mode_ == Mode::linear && std::max(height, width) < 1 << 24;
    Sampler<T> sampler(image, combination_, out, first);
    const T* point = grid.as<T>() + first * axes;
    for (int64_t i = first, batch = first / each; i < end; ++batch) {
      const int64_t start = batch * image.strides[0];
      for (const int64_t stop = std::min(end, (batch + 1) * each); i < stop; ++i, point += axes) {
        const auto taps = sampler.begin(most_taps);
        const T x = position(point[0], width), y = is_bilinear ? position(point[1], height) : -1;
        if (!(y >= 0 && x >= 0 && y < static_cast<T>(height - 1) && x < static_cast<T>(width - 1))) {
          sampler.finish(list_taps(image, point, start, taps));
          continue;
        }
        // By far the commonest case: between four pixels of a plane.
        const auto row = static_cast<int64_t>(y), column = static_cast<int64_t>(x);
        const T lower = y - static_cast<T>(row), right = x - static_cast<T>(column);
        const int64_t corner = start + row * down + column * across;
        taps.offsets[0] = corner, taps.weights[0] = (1 - right) * (1 - lower);
        taps.offsets[1] = corner + across, taps.weights[1] = right * (1 - lower);
        taps.offsets[2] = corner + down, taps.weights[2] = (1 - right) * lower;
        taps.offsets[3] = corner + down + across, taps.weights[3] = right * lower;
        sampler.finish(4);
      }
    }
    sampler.flush();
  }

  Mode mode_;
  Padding padding_;
  bool corners_;
  Combination combination_;
  int width_;  // in cells, on each axis
};

const Kind kGridSample("grid_sample", [](const Parameter& p) -> Work { return GridSample(p); });

}  // namespace
}  // namespace uif::program
