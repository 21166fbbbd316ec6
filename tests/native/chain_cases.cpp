// Chains of layers in strips of any size, against the textbook sums. Small whole numbers keep those exact.
#include <deque>

#include "harness.h"
#include "ops/chain.h"

namespace uif::testing {
namespace {

class ChainCase : public Case {
 public:
  ChainCase(Random& random, int index) : strip_bytes_(random.pick({1, 20000, 1 << 20})) {
    const int64_t wide = random.between(2, 21);
    const bool expands = index % 3 != 0, projects = index % 3 != 1;
    const Array& x = whole_numbers(random, {random.pick({1, 1, 2, 3}), 1, random.between(1, 45),
                                            random.between(1, index % 2 ? 9 : 60), expands ? 3 : wide});
    shape_ = x.view.shape;
    values_ = x.values();
    if (expands) add_link(random, wide, 1, random.pick({1, 1, 1, 3}));
    add_link(random, wide, wide, random.pick({2, 3, 3, 5}));
    if (projects) add_link(random, random.between(1, 9), 1, 1);

    links_.front().call.x = x.view;
    if (random.one_in(2)) {
      const Array& residual = whole_numbers(random, shape_);
      const std::vector<double> addends = residual.values();
      for (std::size_t i = 0; i < values_.size(); ++i) values_[i] += addends[i];
      links_.back().call.residual = residual.view;
    }
    out_ = &arrays_.emplace_back(random, DType::f32, shape_, Layout{}.sometimes_strided(random));
    blank_ = out_->bytes();
    links_.back().call.out = out_->view;
  }

  std::string describe() const override {
    return "x " + arrays_.front().describe() + ", strips of " + std::to_string(strip_bytes_) + " bytes";
  }

  std::vector<std::byte> run() override {
    out_->restore(blank_);
    ops::run_chain(links_.data(), static_cast<int>(links_.size()), strip_bytes_);
    expect_close(*out_, values_, std::vector<double>(values_.size()));
    return out_->bytes();
  }

 private:
  const Array& whole_numbers(Random& random, const Shape& shape) {
    Array& array = arrays_.emplace_back(random, DType::f32, shape);
    for (int64_t i = 0; i < array.view.size(); ++i) array.set(i, static_cast<double>(random.between(-3, 3)));
    array.forbid_writing();
    return array;
  }

  void add_link(Random& random, int64_t filters, int64_t groups, int64_t kernel) {
    const int64_t stride = random.pick({1, 1, 1, 2, kernel > 1 ? 4 : 1}), channels = shape_[4] / groups;
    const int64_t padding = random.one_in(6) ? kernel + 1 : kernel / 2;
    const Array& weights = whole_numbers(random, {filters, 1, kernel, kernel, channels});
    ops::LayerSpec spec;
    spec.weights = weights.view;
    spec.groups = groups;
    spec.stride = {1, stride, stride};
    const auto size = [&](int axis) { return (shape_[axis] + 2 * padding - kernel) / stride + 1; };
    const Shape in = shape_, out{in[0], 1, size(2), size(3), filters};
    const ops::View result = ops::dense_view(nullptr, DType::f32, out);
    links_.push_back({&layers_.emplace_back(spec),
                      {ops::dense_view(nullptr, DType::f32, in), {}, result, {0, padding, padding}},
                      stride,
                      kernel,
                      kernel * kernel * channels});

    const std::vector<double> taps = weights.values();
    std::vector<double> sums(result.size());
    for (int64_t i = 0; i < result.size(); ++i) {
      const Shape at = unravel(i, out);
      for (int64_t tap = 0; tap < kernel * kernel; ++tap) {
        const int64_t y = at[2] * stride + tap / kernel - padding,
                      x = at[3] * stride + tap % kernel - padding;
        if (y < 0 || y >= in[2] || x < 0 || x >= in[3]) continue;
        const int64_t first = ((at[0] * in[2] + y) * in[3] + x) * in[4] + (groups > 1 ? at[4] : 0);
        for (int64_t c = 0; c < channels; ++c)
          sums[i] += values_[first + c] * taps[(at[4] * kernel * kernel + tap) * channels + c];
      }
    }
    shape_ = out;
    values_ = std::move(sums);
  }

  int64_t strip_bytes_;
  std::deque<Array> arrays_;
  std::deque<ops::Layer> layers_;
  std::vector<ops::Link> links_;
  // What the links so far should give.
  Shape shape_;
  std::vector<double> values_;
  Array* out_;
  std::vector<std::byte> blank_;
};

std::unique_ptr<Case> chains(Random& random, int index) { return std::make_unique<ChainCase>(random, index); }

}  // namespace

std::vector<Suite> chain_suites() { return {{"chains", 36, chains}}; }

}  // namespace uif::testing
