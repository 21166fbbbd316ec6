// Matrix products: every tile edge, thin shapes, and sizes that need more than one block.
#include "ops/matmul.h"
#include "product.h"

namespace uif::testing {
namespace {

// Matrices use the last two axes, and batches the one before.
constexpr int kBatches = 2, kRows = 3, kColumns = 4;

struct Sizes {
  int64_t m, k, n;
  int64_t batches = 1, b_batches = 1;
};

Layout matrix_layout(Random& random, int one_transposed_in) {
  Layout layout;
  if (random.one_in(one_transposed_in)) std::swap(layout.order[kRows], layout.order[kColumns]);
  return layout.sometimes_strided(random);
}

Operands matmul_operands(Random& random, const Sizes& size, const Types& types) {
  return {types,
          {1, 1, size.batches, size.m, size.k},
          {1, 1, size.b_batches, size.k, size.n},
          {1, 1, size.batches, size.m, size.n},
          matrix_layout(random, 4),
          matrix_layout(random, 3),
          matrix_layout(random, 8),
          size.k,
          random.one_in(12)};
}

ops::Matrix as_matrix(const ops::View& view) {
  return {view.data, view.type, view.strides[kRows], view.strides[kColumns], view.quantization};
}

class MatmulCase : public ProductCase {
 public:
  MatmulCase(Random& random, const Sizes& size, const Types& types)
      : ProductCase(random, matmul_operands(random, size, types)), size_(size) {
    if (types.out != DType::i32 && random.one_in(4)) {
      alpha_ = random.pick({-1.5, 0.25, 1.0});
      beta_ = random.pick({-0.5, 2.0, 1.0});
    }
    const std::vector<double> a = x_.values(), b = weight_values([&](int64_t i) { return i % size.n; });
    std::vector<Sum> sums(out_.view.size());
    for (int64_t row = 0; row < size.batches * size.m && size.k; ++row) {
      const double* matrix = &b[row / size.m % size.b_batches * size.k * size.n];
      for (int64_t column = 0; column < size.n; ++column) {
        sums[row * size.n + column].add_products(&a[row * size.k], matrix + column, size.n, size.k);
      }
    }
    expect(sums);
  }

  std::string describe() const override { return describe_operands(); }

  std::vector<std::byte> run() override {
    reset_out();
    ops::Matmul call;
    call.m = size_.m;
    call.k = size_.k;
    call.n = size_.n;
    call.a = as_matrix(x_.view);
    call.b = as_matrix(weights_.view);
    call.residual = as_matrix(residual());
    call.out = as_matrix(out_.view);
    call.b_quantization = channel_quantization();
    call.bias = bias();
    call.alpha = alpha_;
    call.beta = beta_;
    call.activation = activation_;
    if (size_.batches > 1) {
      const int64_t b_stride = size_.b_batches > 1 ? weights_.view.strides[kBatches] : 0;
      call.batch.push_back({size_.batches, x_.view.strides[kBatches], b_stride, residual().strides[kBatches],
                            out_.view.strides[kBatches]});
    }
    ops::matmul(call);
    return check();
  }

 private:
  Sizes size_;
};

std::unique_ptr<Case> matmul_case(Random& random, const Sizes& size, const Types& types) {
  return std::make_unique<MatmulCase>(random, size, types);
}

// No tile has more than 16 rows or 64 columns. As 17 and 67 are coprime, 17 * 67 cases meet every pair.
constexpr int kEdgeRows = 17, kEdgeColumns = 67;

std::unique_ptr<Case> float_edges(Random& random, int index) {
  return matmul_case(random, {1 + index % kEdgeRows, random.between(1, 9), 1 + index % kEdgeColumns}, {});
}

std::unique_ptr<Case> typed_edges(Random& random, int index) {
  return matmul_case(random, {1 + index % kEdgeRows, random.between(0, 19), 1 + index % kEdgeColumns},
                     mix_of_types(index));
}

// Few rows, few columns, or both: each streams an operand without packing it.
std::unique_ptr<Case> thin(Random& random, int index) {
  Sizes size{random.between(1, 5), random.between(1, 150), random.between(1, 90)};
  if (random.one_in(3)) std::swap(size.m, size.n);
  if (random.one_in(4)) size = {random.between(1, 3), random.between(500, 1200), random.between(1, 5)};
  return matmul_case(random, size, mix_of_types(index));
}

std::unique_ptr<Case> batched(Random& random, int index) {
  const int64_t batches = random.between(2, 4);
  return matmul_case(random,
                     {random.between(1, 14), random.between(1, 24), random.between(1, 36), batches,
                      random.one_in(2) ? batches : 1},
                     mix_of_types(index));
}

// One axis at a time is long enough to be cut into blocks, and shared between threads.
std::unique_ptr<Case> blocked(Random& random, int index) {
  const int64_t extra = random.between(0, 17);
  const Sizes sizes[] = {{19, 2100 + extra, 21}, {610 + extra, 30, 35}, {20, 28, 1090 + extra}};
  return matmul_case(random, sizes[index % 3], mix_of_types(index / 3));
}

// Large enough that packing pays, with every axis cut.
std::unique_ptr<Case> large(Random& random, int index) {
  const Sizes sizes[] = {{53, 400, 275}, {2, 700, 310}};
  return matmul_case(random, sizes[index % 2], mix_of_types(index / 2));
}

}  // namespace

std::vector<Suite> matmul_suites() {
  return {{"float-edges", kEdgeRows * kEdgeColumns, float_edges},
          {"typed-edges", kEdgeRows * kEdgeColumns, typed_edges},
          {"thin", 230, thin},
          {"batched", 69, batched},
          {"blocked", 33, blocked},
          {"large", 8, large}};
}

}  // namespace uif::testing
