// The words of a panel are transposed as they are needed, so that vectors run across columns and each sum
// goes in the order of k. That is the float32 engine's order too, so few rows, which multiply weights as they
// are decoded, have the same bits as many, for which the weights are widened first.
#include "ops/low_bit_matmul.h"

#include <cstring>

#include "ops/partition.h"
#include "runtime/registry.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

namespace uif::ops {
namespace {

using kernels::KernelTable;
using kernels::LowBitPanel;

constexpr int64_t kColumns = kernels::kLowBitColumns, kWord = 4;
constexpr int64_t kSumDepth = 256;  // of each block of a sum, so it decides the bits
constexpr int64_t kMostRows = 512;

template <class T>
T* take(runtime::Scratch& scratch, int64_t count) {
  return reinterpret_cast<T*>(scratch.take(static_cast<size_t>(count) * sizeof(T)));
}

// Up to kColumns columns of the weights, in the form that the kernels read.
class Panel {
 public:
  Panel(const KernelTable& table, const LowBitWeights& weights, int64_t first, runtime::Scratch& scratch)
      : table_(table),
        weights_(weights),
        columns_(std::min(kColumns, weights.columns - first)),
        source_(weights.codes + first * weights.column_bytes()),
        next_(first + 2 * kColumns <= weights.columns ? source_ + kColumns * weights.column_bytes()
                                                      : nullptr),
        codes_(take<std::uint32_t>(scratch, kSumDepth / codes_a_word() * kColumns)) {
    const int64_t blocks = weights.blocks();
    panel_.codes = codes_;
    while (codes_a_word() << panel_.block_shift < weights.block_size) ++panel_.block_shift;
    panel_.scales =
        transposed(weights.scales + first * blocks, blocks, take<float>(scratch, blocks * kColumns));
    panel_.offset_step = weights.zero_points || weights.packed_zero_points ? kColumns : 0;
    float* const offsets = take<float>(scratch, panel_.offset_step ? blocks * kColumns : kColumns);
    panel_.offsets = offsets;
    if (weights.zero_points) {
      transposed(weights.zero_points + first * blocks, blocks, offsets);
      for (int64_t i = 0; i < blocks * kColumns; ++i) offsets[i] = -offsets[i];
    } else if (weights.packed_zero_points) {
      unpack_offsets(weights.packed_zero_points + first * weights.zero_point_bytes(), offsets, scratch);
    } else {
      std::fill_n(offsets, kColumns, -static_cast<float>(1 << (weights.bits - 1)));
    }
  }

  int64_t columns() const { return columns_; }
  int64_t codes_a_word() const { return 32 / weights_.bits; }
  const kernels::LowBitKernels& kernels() const { return table_.low_bit[weights_.bits / 4]; }

  // The rows from `k` on, up to a whole word.
  const LowBitPanel& select(int64_t k, int64_t depth) {
    panel_.first_word = k / codes_a_word();
    panel_.words = divide_up(depth, codes_a_word());
    transposed(source_ + panel_.first_word * kWord, weights_.column_bytes(), panel_.words, codes_);
    panel_.ahead = next_ ? next_ + panel_.first_word * kColumns * kWord : reinterpret_cast<byte*>(codes_);
    return panel_;
  }

  // Writes those rows as the engine's panels, each `width` wide. Returns the bytes that one takes.
  int64_t widen(int64_t k, int64_t depth, int64_t width, float* to) {
    const int64_t panel_size = select(k, depth).words * codes_a_word() * width;
    weights_.block_of_row ? widen_by_row(k, depth, width, panel_size, to)
                          : kernels().widen(panel_, to, width);
    return panel_size * kWord;
  }

 private:
  template <class T>
  T* transposed(const void* from, int64_t stride, int64_t count, T* to) const {
    static_assert(sizeof(T) == 1 || sizeof(T) == 4);
    if (columns_ < kColumns) std::fill_n(to, count * kColumns, T{});
    table_.copy.transpose[sizeof(T) / 2]({static_cast<const byte*>(from), stride, reinterpret_cast<byte*>(to),
                                          kColumns * sizeof(T), columns_, count});
    return to;
  }
  template <class T>
  T* transposed(const T* from, int64_t count, T* to) const {
    return transposed(from, count * int64_t{sizeof(T)}, count, to);
  }

  void unpack_offsets(const byte* packed, float* offsets, runtime::Scratch& scratch) const {
    const int64_t count = weights_.zero_point_bytes();
    const int bits = weights_.bits, mask = (1 << bits) - 1;
    const byte* const bytes = transposed(packed, count, take<byte>(scratch, count * kColumns));
    for (int64_t block = 0, blocks = weights_.blocks(); block < blocks; ++block, offsets += kColumns) {
      const byte* const row = bytes + block * bits / 8 * kColumns;
      const int shift = static_cast<int>(block * bits % 8);
      for (int64_t j = 0; j < kColumns; ++j)
        offsets[j] = static_cast<float>(-(static_cast<int>(row[j]) >> shift & mask));
    }
  }

  void widen_by_row(int64_t k, int64_t depth, int64_t width, int64_t panel_size, float* to) const {
    const std::uint32_t mask = (1u << weights_.bits) - 1;
    for (int64_t i = 0; i < depth; ++i) {
      const int64_t block = weights_.block_of_row[k + i], shift = i % codes_a_word() * weights_.bits;
      const std::uint32_t* const codes = codes_ + i / codes_a_word() * kColumns;
      const float* const scales = panel_.scales + block * kColumns;
      const float* const offsets = panel_.offsets + block * panel_.offset_step;
      for (int64_t first = 0; first < kColumns; first += width) {
        float* const row = to + first / width * panel_size + i * width - first;
        for (int64_t j = first; j < first + width; ++j)
          row[j] = (static_cast<float>(static_cast<int>(codes[j] >> shift & mask)) + offsets[j]) * scales[j];
      }
    }
  }

  const KernelTable& table_;
  const LowBitWeights& weights_;
  int64_t columns_;
  const byte *source_, *next_;
  std::uint32_t* codes_;
  LowBitPanel panel_{};
};

// Adds to `sums`, whose rows are kColumns wide.
void add_products(const KernelTable& table, const float* a, int64_t rows, const LowBitWeights& weights,
                  Panel& panel, float* sums, runtime::Scratch& scratch) {
  static constexpr int64_t kOneTap[] = {0};
  const kernels::Engine& engine = table.f32.engine;
  const int64_t width = engine.panel_vectors * engine.lanes;
  float* const widened = take<float>(scratch, kSumDepth * kColumns);
  kernels::Strip strip{};
  strip.rows = rows, strip.columns = round_up(panel.columns(), engine.lanes);
  strip.a_stride = weights.depth * kWord, strip.far_rows = rows * kSumDepth * kWord > speed().far_bytes;
  strip.tap_offsets = kOneTap, strip.taps = 1;
  strip.b = reinterpret_cast<byte*>(widened), strip.b_stride = width * kWord;
  strip.panel_vectors = engine.panel_vectors;
  strip.partial = strip.c = reinterpret_cast<byte*>(sums);
  strip.partial_stride = strip.c_stride = kColumns * kWord;
  for (int64_t k = 0; k < weights.depth; k += kSumDepth) {
    if (k % (16 * kSumDepth) == 15 * kSumDepth) runtime::check_interrupt();
    strip.steps = std::min(kSumDepth, weights.depth - k);
    strip.a = reinterpret_cast<const byte*>(a + k);
    if (rows <= kernels::kMaxLowBitRows && !weights.block_of_row && strip.steps % panel.codes_a_word() == 0) {
      panel.kernels().multiply(panel.select(k, strip.steps), strip.a, strip.a_stride, rows, sums);
    } else {
      strip.panel_stride = panel.widen(k, strip.steps, width, widened);
      engine.multiply(strip);
    }
  }
}

}  // namespace

void low_bit_matmul(const float* a, int64_t rows, const LowBitWeights& weights, const float* bias,
                    float* out) {
  if (rows == 0 || weights.columns == 0) return;
  const KernelTable& table = runtime::active_kernels();
  const int64_t panels = divide_up(weights.columns, kColumns);
  const Cuts cuts = Cuts::of_at_most(rows, 1, kMostRows);
  constexpr double kDecodingRows = 6;  // Decoding a weight costs as much as so many rows do.
  const int threads = threads_for((static_cast<double>(rows) + kDecodingRows) *
                                  static_cast<double>(weights.depth) * static_cast<double>(weights.columns));
  runtime::parallel_for(cuts.parts * panels, threads, [&](int64_t task) {
    const int64_t column = take_digit(task, panels) * kColumns, row = cuts.begin(task),
                  count = cuts.size(task);
    runtime::Scratch scratch;
    Panel panel(table, weights, column, scratch);
    float* const sums = take<float>(scratch, count * kColumns);
    std::fill_n(sums, count * kColumns, 0.0f);
    for (int64_t i = 0; bias && i < count; ++i)
      std::copy_n(bias + column, panel.columns(), sums + i * kColumns);
    add_products(table, a + row * weights.depth, count, weights, panel, sums, scratch);
    for (int64_t i = 0; i < count; ++i)
      std::copy_n(sums + i * kColumns, panel.columns(), out + (row + i) * weights.columns + column);
  });
}

}  // namespace uif::ops
