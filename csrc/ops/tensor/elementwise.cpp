#include "ops/tensor/elementwise.h"

#include <cmath>
#include <cstdlib>

#include "ops/copy.h"
#include "ops/tensor/split.h"
#include "runtime/registry.h"
#include "runtime/scratch.h"

namespace uif::ops::tensor {
namespace {

constexpr int64_t kTileElements = 2048;  // A tile of each operand stays in the first-level cache.
constexpr int64_t kTransposedCount = 64;
constexpr int64_t kShortRow = 8;

int64_t row_stride(const View& tile) { return tile.strides[kWidth]; }
int64_t step(const View& tile) { return tile.strides[kChannel]; }

// Whether the kernel can use a tile where it lies. With `flat`, it takes the tile as one long row.
bool is_usable(const View& tile, bool flat) {
  return tile.type == DType::f32 && step(tile) == kFloat &&
         (!flat || row_stride(tile) == tile.shape[kChannel] * kFloat);
}

// Gives the kernel an input's tiles: where they lie if it can read them so, else as float32 in a buffer.
class Reader {
 public:
  explicit Reader(runtime::Scratch& scratch) : buffer_(scratch.take(kTileElements * kFloat)) {}

  kernels::Elements::Operand read(const kernels::KernelTable& table, const View& tile, bool flat) {
    if (is_usable(tile, flat)) return {tile.data, row_stride(tile), false};
    if (tile.type == DType::f32 && step(tile) == 0 && !flat) return {tile.data, row_stride(tile), true};
    if (tile.data != held_.data || tile.shape != held_.shape) {  // A broadcast operand's tiles repeat.
      ops::copy(table, tile, dense_view(buffer_, DType::f32, tile.shape));
      held_ = tile;
    }
    return {buffer_, tile.shape[kChannel] * kFloat, false};
  }

 private:
  byte* buffer_;
  View held_;
};

// Does in one pass what converting, adding and converting back would do. Returns false for other tiles.
bool add_quantized(const kernels::KernelTable& table, const View& a, const View& b, const View& out,
                   float low, float high) {
  const auto fits = [](const View& tile) { return is_8bit(tile.type) && step(tile) == 1; };
  if (!fits(a) || !fits(b) || !fits(out) || out.shape[kChannel] % (4 * kernels::kMaxLanes)) return false;
  const auto in_steps = [&](float value) {
    const auto lowest = static_cast<float>((out.type == DType::i8 ? -128 : 0) - out.quantization.zero_point);
    return std::clamp(value / out.quantization.scale, lowest, lowest + 255);
  };
  const kernels::Elements e{{{a.data, row_stride(a), false}, {b.data, row_stride(b), false}, {}},
                            out.data,
                            row_stride(out),
                            out.shape[kWidth],
                            out.shape[kChannel],
                            0,
                            in_steps(low),
                            in_steps(high)};
  table.tensor.add_quantized[a.type == DType::u8][b.type == DType::u8](
      e, a.quantization, b.quantization, out.quantization, out.type == DType::i8);
  return true;
}

}  // namespace

Elementwise::Elementwise(const std::vector<int64_t>& shape, std::vector<Operand> operands)
    : shape_(kRank, 1), operands_(operands) {
  std::vector<size_t> axes;
  const std::vector<int64_t>& order = operands.back().strides;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    size_ *= shape[axis];
    const auto is_inside = [&](size_t other) { return std::abs(order[other]) < std::abs(order[axis]); };
    if (shape[axis] > 1) axes.insert(std::find_if(axes.begin(), axes.end(), is_inside), axis);
  }
  for (Operand& operand : operands_) operand.strides.assign(kRank, size_of(operand.type));
  for (const size_t axis : axes) {
    bool merges = axis != axes.front();
    for (size_t i = 0; i < operands.size(); ++i) {
      merges = merges && operands_[i].strides.back() == operands[i].strides[axis] * shape[axis];
    }
    if (!merges) shape_.push_back(1);
    shape_.back() *= shape[axis];
    for (size_t i = 0; i < operands.size(); ++i) {
      operands_[i].strides.resize(shape_.size());
      operands_[i].strides.back() = operands[i].strides[axis];
    }
  }

  const auto is_transposed = [&](const Operand& operand) {
    return std::abs(operand.strides.back()) > size_of(operand.type) && shape_[rank() - 2] > 1;
  };
  const bool transposes = std::any_of(operands_.begin(), operands_.end(), is_transposed);
  tile_count_ = std::min(shape_.back(), transposes ? kTransposedCount : kTileElements);
  tile_rows_ = kTileElements / tile_count_;
}

byte* Elementwise::start(const Operand& operand, int64_t index, int axes) const {
  int64_t offset = 0;
  for (int axis = axes - 1; index > 0; --axis) {
    offset += index % shape_[axis] * operand.strides[axis];
    index /= shape_[axis];
  }
  return operand.data + offset;
}

int64_t Elementwise::tiles() const {
  const int64_t rows = shape_[rank() - 2], count = shape_.back();
  return size_ / (rows * count) * pieces(rows, tile_rows_) * pieces(count, tile_count_);
}

Elementwise::Tile Elementwise::tile(int64_t index) const {
  const int64_t rows = shape_[rank() - 2], count = shape_.back();
  const int64_t down = pieces(rows, tile_rows_), across = pieces(count, tile_count_);
  const int64_t row = index / across % down * tile_rows_, column = index % across * tile_count_;
  return {index / across / down, row, column, std::min(tile_rows_, rows - row),
          std::min(tile_count_, count - column)};
}

View Elementwise::view(const Operand& operand, const Tile& tile) const {
  const int64_t down = operand.strides[rank() - 2], across = operand.strides.back();
  return {start(operand, tile.plane, rank() - 2) + (tile.row * down + tile.column * across),
          operand.type,
          {1, 1, 1, tile.rows, tile.count},
          {0, 0, 0, down, across},
          operand.quantization};
}

void Elementwise::copy() const {
  const Operand &from = operands_.front(), &to = operands_.back();
  if (size_ == 0 || (from.data == to.data && from.type == to.type && from.strides == to.strides)) return;
  const int outer = rank() - kRank;
  const auto block = [&](const Operand& operand, int64_t index) {
    View part{start(operand, index, outer), operand.type, {}, {}, operand.quantization};
    std::copy_n(&shape_[outer], kRank, part.shape.begin());
    std::copy_n(&operand.strides[outer], kRank, part.strides.begin());
    return part;
  };
  for (int64_t index = 0, blocks = size_ / block(to, 0).size(); index < blocks; ++index) {
    parallel_copy(block(from, index), block(to, index));
  }
}

void Elementwise::apply(kernels::Formula formula, float alpha, const Activation& activation) const {
  const kernels::KernelTable& table = runtime::active_kernels();
  const bool clamps = activation.kind == ActivationKind::clamp;
  const bool is_plain_sum =
      formula == kernels::Formula::add && (clamps || activation.kind == ActivationKind::none);
  const bool flat = tile_count_ < kShortRow && shape_[rank() - 2] > 1;
  split(tiles(), size_, [&](int64_t first, int64_t end) {
    runtime::Scratch scratch;
    Reader readers[kernels::kMaxOperands] = {Reader(scratch), Reader(scratch), Reader(scratch)};
    byte* const buffer = scratch.take(kTileElements * kFloat);
    kernels::Elements e{};
    e.alpha = alpha;
    e.low = clamps ? static_cast<float>(activation.alpha) : -HUGE_VALF;
    e.high = clamps ? static_cast<float>(activation.beta) : HUGE_VALF;
    for (int64_t index = first; index < end; ++index) {
      const Tile part = tile(index);
      const View result = view(operands_.back(), part);
      if (is_plain_sum &&
          add_quantized(table, view(operands_[0], part), view(operands_[1], part), result, e.low, e.high))
        continue;
      for (size_t i = 0; i + 1 < operands_.size(); ++i) {
        e.operands[i] = readers[i].read(table, view(operands_[i], part), flat);
      }
      const View target = is_usable(result, flat) ? result : dense_view(buffer, DType::f32, result.shape);
      e.out = target.data;
      e.out_stride = row_stride(target);
      e.rows = flat ? 1 : part.rows;
      e.count = flat ? part.rows * part.count : part.count;
      table.tensor.apply(formula, e);
      if (!clamps) table.f32.activate(activation, e.out, e.out_stride, e.rows, e.count);
      if (target.data == buffer) ops::copy(table, target, result);
    }
  });
}

void Elementwise::look_up(const byte* table) const {
  split(tiles(), size_, [&](int64_t first, int64_t end) {
    for (int64_t index = first; index < end; ++index) {
      const Tile part = tile(index);
      const View from = view(operands_.front(), part), to = view(operands_.back(), part);
      const byte* const entries = table;  // A local, because a store of a byte could change anything else.
      for (int64_t row = 0; row < part.rows; ++row) {
        const byte* source = from.data + row * row_stride(from);
        byte* target = to.data + row * row_stride(to);
        for (int64_t i = 0; i < part.count; ++i) {
          target[i * step(to)] = entries[std::to_integer<unsigned>(source[i * step(from)])];
        }
      }
    }
  });
}

}  // namespace uif::ops::tensor
