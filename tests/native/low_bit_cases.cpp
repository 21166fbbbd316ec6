// Products with weights of 2, 4 and 8 bits.
#include <cmath>
#include <cstring>

#include "harness.h"
#include "ops/low_bit_matmul.h"

namespace uif::testing {
namespace {

Shape matrix(int64_t rows, int64_t columns) { return {1, 1, 1, rows, columns}; }

const float* floats(const Array& array) { return reinterpret_cast<const float*>(array.view.data); }

class LowBitCase : public Case {
 public:
  LowBitCase(Random& random, int64_t rows, const ops::LowBitWeights& sizes)
      : weights_(sizes),
        a_(random, DType::f32, matrix(rows, sizes.depth)),
        codes_(random, DType::u8, matrix(sizes.columns, sizes.column_bytes())),
        scales_(random, DType::f32, matrix(sizes.columns, sizes.blocks())),
        packed_zero_points_(random, DType::u8, matrix(sizes.columns, sizes.zero_point_bytes())),
        zero_points_(random, DType::f32, matrix(sizes.columns, sizes.blocks())),
        bias_(random, DType::f32, matrix(1, sizes.columns)),
        out_(random, DType::f32, matrix(rows, sizes.columns)),
        blank_(out_.bytes()),
        has_bias_(random.one_in(2)) {
    for (Array* array : {&a_, &codes_, &scales_, &packed_zero_points_, &zero_points_, &bias_}) {
      array->fill(random, 3);
      array->forbid_writing();
    }
    weights_.codes = codes_.view.data, weights_.scales = floats(scales_);
    if (random.one_in(3)) {
      weights_.packed_zero_points = packed_zero_points_.view.data;
    } else if (random.one_in(2)) {
      weights_.zero_points = floats(zero_points_);
    }
    if (random.one_in(6)) {
      for (int64_t k = 0; k < sizes.depth; ++k)
        block_of_row_.push_back(static_cast<std::int32_t>(random.between(0, sizes.blocks() - 1)));
      weights_.block_of_row = block_of_row_.data();
    }
    for (int64_t i = 0; i < rows * sizes.columns; ++i) expect(i / sizes.columns, i % sizes.columns);
  }

  std::string describe() const override {
    return "a " + a_.describe() + "\n  by " + std::to_string(weights_.columns) + " columns of " +
           std::to_string(weights_.bits) + " bits, in blocks of " + std::to_string(weights_.block_size);
  }

  std::vector<std::byte> run() override {
    const float* const bias = has_bias_ ? floats(bias_) : nullptr;
    float* const out = reinterpret_cast<float*>(out_.view.data);
    out_.restore(blank_);
    ops::low_bit_matmul(floats(a_), out_.view.pixels(), weights_, bias, out);
    expect_close(out_, expected_, tolerance_);
    std::vector<float> alone(static_cast<std::size_t>(weights_.columns));
    ops::low_bit_matmul(floats(a_), 1, weights_, bias, alone.data());
    if (std::memcmp(alone.data(), out, alone.size() * sizeof(float)))
      throw Failure("the first row has other bits when it is alone");
    return out_.bytes();
  }

 private:
  int code(const std::byte* bytes, int64_t index) const {
    const int64_t bit = index * weights_.bits;
    return static_cast<int>(bytes[bit / 8]) >> bit % 8 & ((1 << weights_.bits) - 1);
  }

  void expect(int64_t row, int64_t column) {
    const ops::LowBitWeights& w = weights_;
    double sum = has_bias_ ? floats(bias_)[column] : 0, size = std::abs(sum);
    for (int64_t k = 0; k < w.depth; ++k) {
      const int64_t block = w.block_of_row ? w.block_of_row[k] : k / w.block_size;
      double zero_point = 1 << (w.bits - 1);
      if (w.zero_points) zero_point = w.zero_points[column * w.blocks() + block];
      if (w.packed_zero_points)
        zero_point = code(w.packed_zero_points + column * w.zero_point_bytes(), block);
      const double term = (code(w.codes + column * w.column_bytes(), k) - zero_point) *
                          w.scales[column * w.blocks() + block] * floats(a_)[row * w.depth + k];
      sum += term, size += std::abs(term);
    }
    expected_.push_back(sum);
    tolerance_.push_back(size * 1e-6);
  }

  ops::LowBitWeights weights_;
  Array a_, codes_, scales_, packed_zero_points_, zero_points_, bias_, out_;
  std::vector<std::byte> blank_;
  bool has_bias_;
  std::vector<std::int32_t> block_of_row_;
  std::vector<double> expected_, tolerance_;
};

std::unique_ptr<Case> low_bits(Random& random, int index) {
  const int64_t depth = random.one_in(2) ? 16 * random.between(1, 40) : random.between(1, 600);
  const int64_t columns = random.between(1, 140), block_size = random.pick({16, 32, 32, 128, 512});
  const ops::LowBitWeights sizes{depth, columns, 2 << index % 3, block_size, nullptr, nullptr};
  return std::make_unique<LowBitCase>(random, random.pick({1, 2, 3, 4, 5, 11}), sizes);
}

}  // namespace

std::vector<Suite> low_bit_suites() { return {{"low_bits", 90, low_bits}}; }

}  // namespace uif::testing
