#include <cmath>
#include <numeric>

#include "ops/tensor/split.h"
#include "program/kinds.h"
#include "program/moves.h"
#include "runtime/interrupt.h"

namespace uif::program {
namespace {

// Wu, Lin and Weng's second method: the probabilities minimise a quadratic form, one coordinate at a time.
// It stops where LIBSVM does, well short of convergence, since that is the answer a model was tested with.
class Coupling {
 public:
  explicit Coupling(int64_t classes)
      : classes_(classes), form_(classes * classes), p_(classes), slopes_(classes) {}

  void solve(const float* chances, float* out) {
    constexpr int kMostSweeps = 100;
    set_form(chances);
    std::fill(p_.begin(), p_.end(), 1 / static_cast<double>(classes_));
    for (int done = 0; done < kMostSweeps && !is_settled(); ++done) sweep();
    std::transform(p_.begin(), p_.end(), out, [](double p) { return static_cast<float>(p); });
  }

 private:
  double* row(int64_t i) { return &form_[i * classes_]; }
  double with_p(const double* values) const { return std::inner_product(p_.begin(), p_.end(), values, 0.0); }

  void set_form(const float* chances) {
    for (int64_t i = 0; i < classes_; ++i) row(i)[i] = 0;
    for (int64_t i = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j) {
        const double wins = std::clamp<double>(*chances++, 1e-7, 1 - 1e-7), loses = 1 - wins;
        row(i)[j] = row(j)[i] = -wins * loses;
        row(i)[i] += loses * loses;
        row(j)[j] += wins * wins;
      }
    }
  }

  bool is_settled() {
    for (int64_t i = 0; i < classes_; ++i) slopes_[i] = with_p(row(i));
    const double value = with_p(slopes_.data()), allowed = 0.005 / static_cast<double>(classes_);
    return std::all_of(slopes_.begin(), slopes_.end(),
                       [&](double slope) { return std::fabs(slope - value) < allowed; });
  }

  void sweep() {
    runtime::check_interrupt();
    for (int64_t i = 0; i < classes_; ++i) {
      const double step = (with_p(slopes_.data()) - slopes_[i]) / row(i)[i], scale = 1 / (1 + step);
      p_[i] += step;
      for (int64_t j = 0; j < classes_; ++j)
        p_[j] *= scale, slopes_[j] = (slopes_[j] + step * row(i)[j]) * scale;
    }
  }

  int64_t classes_;
  std::vector<double> form_, p_, slopes_;
};

// Gives each class's probability. A row of its input has, for each pair of classes, the chance of the first.
const Kind kCouple("couple", [](const Parameter& p) -> Work {
  return [classes = p["classes"].integer()](Run& run) {
    const Tensor x = contiguous(run, run.input(0));
    require_type(x, Type::f32);
    if (classes < 2 || classes > INT32_MAX || x.rank() != 2 || x.shape[1] != classes * (classes - 1) / 2)
      fail({"expected rows with a chance for each pair of ", classes, " classes"});
    run.check_size(Type::f64, {classes, classes});
    Tensor out = run.allocate(Role::dense_result, x.type, {x.shape[0], classes});
    run.launch("", [&] {
      ops::tensor::split(x.shape[0], 64 * x.size(), [&](int64_t first, int64_t end) {
        Coupling coupling(classes);
        for (int64_t i = first; i < end; ++i)
          coupling.solve(x.as<float>() + i * x.shape[1], out.as<float>() + i * classes);
      });
    });
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
