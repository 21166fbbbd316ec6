#include "ops/low_bit_matmul.h"

#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

// Exporters give these with their axes or flat, so only the count matters.
Tensor dense(Run& run, const char* what, const Tensor& x, Type type, int64_t rows, int64_t columns) {
  require_type(x, type);
  if (x.size() != rows * columns)
    fail({"its ", what, " must hold ", rows, " by ", columns, " values, not have the shape ", x.shape});
  return contiguous(run, x);
}

void check_blocks_of_rows(const ops::LowBitWeights& weights) {
  const int64_t blocks = weights.blocks();
  for (int64_t k = 0; weights.block_of_row && k < weights.depth; ++k) {
    const int64_t block = weights.block_of_row[k];
    if (block < 0 || block >= blocks) fail({"g_idx holds ", block, ", but there are ", blocks, " blocks"});
  }
}

// `weights` has its sizes, and gets its arrays here.
void multiply(Run& run, ops::LowBitWeights weights) {
  const Tensor a = contiguous(run, run.input(0));
  require_type(a, Type::f32);
  if (a.rank() == 0 || a.shape.back() != weights.depth)
    fail({"the input does not fit a ", weights.depth, " by ", weights.columns, " matrix"});
  const int64_t columns = weights.columns;
  Tensor codes, scales, zero_points, blocks, bias;
  if (run.input(1).size() == 0) {
    weights.depth = 0;  // The weights are left out, and count as zeros.
  } else {
    codes = dense(run, "weights", run.input(1), Type::u8, columns, weights.column_bytes());
    scales = dense(run, "scales", run.input(2), Type::f32, columns, weights.blocks());
    if (const Tensor* given = run.optional(3); given && given->type == Type::u8) {
      zero_points = dense(run, "packed zero points", *given, Type::u8, columns, weights.zero_point_bytes());
      weights.packed_zero_points = zero_points.data();
    } else if (given) {
      zero_points = dense(run, "zero points", *given, Type::f32, columns, weights.blocks());
      weights.zero_points = zero_points.as<float>();
    }
    if (const Tensor* given = run.optional(4)) {
      const int64_t padded = weights.blocks() * weights.block_size;
      blocks = dense(run, "g_idx", *given, Type::i32, 1, given->size() == padded ? padded : weights.depth);
    }
  }
  if (run.optional(5)) bias = dense(run, "bias", run.input(5), Type::f32, 1, columns);
  weights.codes = codes.data(), weights.scales = scales.as<float>();
  weights.block_of_row = blocks.as<std::int32_t>();

  Tensor out = run.allocate(Role::dense_result, Type::f32, a.shape.part(0, a.rank() - 1) + Sizes{columns});
  if (out.size() == 0) return run.give(std::move(out));
  run.launch(weights.bits == 2   ? "gemm, int2"
             : weights.bits == 4 ? "gemm, int4"
                                 : "gemm, int8",
             [&] {
               check_blocks_of_rows(weights);
               ops::low_bit_matmul(a.as<float>(), out.size() / columns, weights, bias.as<float>(),
                                   out.as<float>());
             });
  if (run.rows())
    run.rows()->back().flops = 2 * static_cast<double>(out.size()) * static_cast<double>(weights.depth);
  run.give(std::move(out));
}

// Inputs, as ONNX Runtime's MatMulNBits has them: a, the codes, their scales, their zero points, the block of
// each row of the weights, and a bias.
const Kind kLowBitMatmul("low_bit_matmul", [](const Parameter& p) -> Work {
  constexpr int64_t kMost = 1 << 30;
  const int64_t depth = p["depth"].integer(), columns = p["columns"].integer(), bits = p["bits"].integer(),
                block_size = p["block_size"].integer();
  if (depth < 0 || depth > kMost || columns < 0 || columns > kMost)
    fail({"K=", depth, " and N=", columns, " must be from 0 to 2**30"});
  if (bits != 2 && bits != 4 && bits != 8) fail({"bits=", bits, " must be 2, 4 or 8"});
  if (block_size < 16 || block_size > kMost || block_size & (block_size - 1))
    fail({"block_size=", block_size, " must be a power of two, from 16 to 2**30"});
  const ops::LowBitWeights sizes{depth, columns, static_cast<int>(bits), block_size, nullptr, nullptr};
  return [sizes](Run& run) { multiply(run, sizes); };
});

}  // namespace
}  // namespace uif::program
