// Each sample of a batch must have the bits that it has alone. layer_cases.cpp checks single layers.
#include <deque>
#include <functional>

#include "harness.h"
#include "ops/chain.h"
#include "ops/matmul.h"
#include "ops/tensor/reduce.h"

namespace uif::testing {
namespace {

class BatchCase : public Case {
 public:
  std::string describe() const override { return "operands " + shapes_; }

  std::vector<std::byte> run() override {
    out_->restore(blank_);
    compute(0, samples_);
    const std::vector<std::byte> together = out_->bytes();
    if (together == blank_) throw Failure("nothing was written");
    out_->restore(blank_);
    for (int64_t sample = 0; sample < samples_; ++sample) compute(sample, 1);
    if (out_->bytes() != together) throw Failure("a sample's bits depend on its batch");
    return together;
  }

  ops::View operand(Random& random, const Shape& shape, const Layout& layout = {}) {
    Array& array = arrays_.emplace_back(random, DType::f32, shape, layout);
    array.fill(random);
    shapes_ += testing::describe(shape);
    return array.view;
  }
  // Its first axis is the batch.
  ops::View result(Random& random, const Shape& shape) {
    out_ = &arrays_.emplace_back(random, DType::f32, shape);
    blank_ = out_->bytes();
    samples_ = shape[0];
    return out_->view;
  }

  std::function<void(int64_t first, int64_t count)> compute;
  std::deque<ops::Layer> layers;

 private:
  std::deque<Array> arrays_;
  Array* out_ = nullptr;
  std::vector<std::byte> blank_;
  int64_t samples_ = 0;
  std::string shapes_;
};

std::unique_ptr<Case> products_in_a_batch(Random& random, int) {
  auto test = std::make_unique<BatchCase>();
  const int64_t batch = random.between(2, 5), m = random.pick({1, 2, 5, 20, 70}),
                k = random.pick({3, 40, 150, 600}), n = random.pick({1, 3, 33, m > 5 ? 17 : 270});
  const Layout by_rows, by_columns{{0, 1, 2, 4, 3}};
  const ops::View a = test->operand(random, {batch, 1, 1, m, k}, random.pick({by_rows, by_columns})),
                  b = test->operand(random, {batch, 1, 1, k, n}, random.pick({by_rows, by_columns})),
                  out = test->result(random, {batch, 1, 1, m, n});
  test->compute = [=](int64_t first, int64_t count) {
    const auto matrix = [first](const ops::View& view) {
      return ops::Matrix{view.data + first * view.strides[0], view.type, view.strides[3], view.strides[4]};
    };
    ops::Matmul call;
    call.m = m, call.k = k, call.n = n;
    call.a = matrix(a), call.b = matrix(b), call.out = matrix(out);
    if (count > 1) call.batch.push_back({count, a.strides[0], b.strides[0], 0, out.strides[0]});
    ops::matmul(call);
  };
  return test;
}

// The last layer's sums take several blocks, and a strip may be a pixel or two.
std::unique_ptr<Case> chains_in_a_batch(Random& random, int index) {
  auto test = std::make_unique<BatchCase>();
  const int64_t batch = random.between(2, 6), height = random.between(1, 4), width = random.between(1, 3);
  const int64_t groups = index % 2 ? 660 : 5, wide = groups * (index % 2 ? 1 : random.pick({2, 8, 16}));
  const auto image = [&](int64_t channels) { return Shape{batch, 1, height, width, channels}; };
  ops::LayerSpec spreading, projecting;
  spreading.weights = test->operand(random, {wide, 1, 3, 3, 1});
  spreading.groups = groups;
  projecting.weights = test->operand(random, {9, 1, 1, 1, wide});
  const ops::View x = test->operand(random, image(groups)), out = test->result(random, image(9)),
                  between = ops::dense_view(nullptr, DType::f32, image(wide));
  const ops::Layer *spread = &test->layers.emplace_back(spreading),
                   *project = &test->layers.emplace_back(projecting);
  test->compute = [=](int64_t first, int64_t count) {
    const auto part = [&](const ops::View& view) { return view.slice(ops::kBatch, first, count); };
    const ops::Link links[] = {{spread, {part(x), {}, part(between), {0, 1, 1}}, 1, 3, 9},
                               {project, {part(between), {}, part(out)}, 1, 1, wide}};
    ops::run_chain(links, 2, 1 << 20);
  };
  return test;
}

std::unique_ptr<Case> reductions_in_a_batch(Random& random, int index) {
  namespace tensor = ops::tensor;
  enum Kind { kSum, kMean, kSoftmax, kLayerNorm, kGroupNorm, kKinds };
  auto test = std::make_unique<BatchCase>();
  const int kind = index % kKinds;
  const int64_t batch = random.pick({2, 9, 17}), n = random.pick({7, 1100, 1700});
  const int64_t inner = kind == kLayerNorm ? 1 : random.pick({kind == kGroupNorm ? 2 : 1, 2, 4});
  const ops::View x = test->operand(random, {batch, 1, 1, n, inner}),
                  out = test->result(random, {batch, 1, 1, kind <= kMean ? 1 : n, inner});
  const auto* terms = reinterpret_cast<const float*>(test->operand(random, {1, 1, 1, 1, n}).data);
  test->compute = [=](int64_t first, int64_t count) {
    const auto stack = [&](const ops::View& view) {
      return tensor::Stack{
          view.data + first * view.strides[0], count, n, inner, view.strides[0], view.strides[3]};
    };
    auto* const floats = reinterpret_cast<float*>(stack(out).data);
    if (kind == kSum) tensor::reduce(tensor::Reduction::sum, stack(x), floats);
    if (kind == kMean) tensor::reduce(tensor::Reduction::mean, stack(x), floats);
    if (kind == kSoftmax) tensor::softmax(stack(x), stack(out).data, index % 2 != 0);
    if (kind == kLayerNorm) tensor::layer_norm(stack(x), terms, terms, floats, 1e-5);
    if (kind == kGroupNorm) tensor::group_norm(stack(x), terms, terms, stack(out), 2, 1e-5, {});
  };
  return test;
}

}  // namespace

std::vector<Suite> batch_suites() {
  return {{"batch-products", 24, products_in_a_batch},
          {"batch-chains", 8, chains_in_a_batch},
          {"batch-reductions", 20, reductions_in_a_batch}};
}

}  // namespace uif::testing
