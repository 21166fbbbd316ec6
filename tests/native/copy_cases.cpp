// Copies, transposes and conversions between types.
#include <cmath>

#include "harness.h"
#include "numbers.h"
#include "ops/copy.h"

namespace uif::testing {
namespace {

Layout image_layout(Random& random) {
  return (random.one_in(2) ? Layout{} : Layout{{0, 4, 1, 2, 3}}).sometimes_strided(random);
}

class CopyCase : public Case {
 public:
  CopyCase(Random& random, DType from, DType to, const Shape& shape)
      : from_(random, from, shape, image_layout(random)),
        to_(random, to, shape, image_layout(random)),
        blank_(to_.bytes()) {
    const bool quantizing = is_8bit(to) && is_float(from);
    from_.fill(random, from == DType::i32 ? 1e9 : quantizing ? 100 : random.pick({1e-4, 1.0, 6e4}));
    if (quantizing) {
      // Quarters with a scale of a half: every other value is a tie, and the largest saturate.
      const std::vector<double> values = from_.stored();
      for (int64_t i = 0; i < from_.view.size(); ++i) from_.set(i, std::round(values[i] * 4) / 4);
    } else if (is_float(from)) {
      const int64_t index = random.between(0, from_.view.size() - 1);
      from_.set(index, random.pick<double>({NAN, INFINITY, -INFINITY}));
    }
    from_.forbid_writing();
    if (from != to && is_8bit(from)) from_.view.quantization = {0.25f, lowest_8bit(from) + 99};
    if (quantizing) to_.view.quantization = {0.5f, lowest_8bit(to) + 141};

    expected_ = from_.values();
    tolerance_.resize(expected_.size());
    for (std::size_t i = 0; i < expected_.size() && from != to; ++i) {
      if (quantizing) expected_[i] = std::nearbyint(expected_[i] * 2) / 2;
      allow_for_storage(to_.view, expected_[i], tolerance_[i]);
    }
  }

  std::string describe() const override { return "from " + from_.describe() + "\n  to " + to_.describe(); }

  std::vector<std::byte> run() override {
    to_.restore(blank_);
    ops::parallel_copy(from_.view, to_.view);
    expect_close(to_, expected_, tolerance_);
    return to_.bytes();
  }

 private:
  Array from_, to_;
  std::vector<std::byte> blank_;
  std::vector<double> expected_, tolerance_;
};

std::unique_ptr<Case> copy_case(Random& random, DType from, DType to) {
  const Shape shape{random.between(1, 2), 1, random.between(1, 2), random.between(1, 35),
                    random.one_in(4) ? 3 : random.between(1, 35)};
  return std::make_unique<CopyCase>(random, from, to, shape);
}

std::unique_ptr<Case> moves(Random& random, int) {
  const DType type = random.pick({DType::u8, DType::f16, DType::f32, DType::i32, DType::f64});
  return copy_case(random, type, type);
}

std::unique_ptr<Case> conversions(Random& random, int index) {
  const DType other = random.pick({DType::f64, DType::f16, DType::bf16, DType::i8, DType::u8});
  return index % 2 ? copy_case(random, DType::f32, other) : copy_case(random, other, DType::f32);
}

}  // namespace

std::vector<Suite> copy_suites() { return {{"moves", 120, moves}, {"conversions", 200, conversions}}; }

}  // namespace uif::testing
