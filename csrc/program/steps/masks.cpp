// Steps that find the elements which are not zero, or keep only some.
#include "program/arithmetic.h"
#include "program/indices.h"
#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

using ops::tensor::in_turn;

// The first row of `out` gets the places in C order, which are then taken apart into coordinates.
void list_coordinates(const Tensor& mask, const Tensor& out) {
  const std::uint8_t* const flags = mask.as<std::uint8_t>();
  const int64_t count = out.shape[1];
  int64_t *const rows = out.as<int64_t>(), last = mask.size() - 1, found = 0;
  while (last >= 0 && !flags[last]) --last;
  // The bound holds even if the caller writes to its feed meanwhile.
  in_turn(0, last + 1, [&](int64_t i) {
    rows[std::min(found, count - 1)] = i;
    found += flags[i] != 0;
  });
  ops::tensor::split(count, out.size(), [&](int64_t first, int64_t end) {
    for (int axis = mask.rank() - 1; axis > 0; --axis) {
      const int64_t size = mask.shape[axis];
      for (int64_t i = first, quotient = 0, start = 0; i < end; ++i) {
        if (rows[i] - start >= size) quotient = rows[i] / size, start = quotient * size;
        rows[axis * count + i] = rows[i] - start;
        rows[i] = quotient;
      }
    }
  });
}

const Kind kNonZero("non_zero", [](Run& run) {
  const Tensor mask = contiguous(run, cast(run, Role::temporary, run.input(0), Type::boolean));
  if (mask.size() > 0) require_values(run);
  int64_t count = 0;
  in_turn(0, mask.size(), [&, flags = mask.as<std::uint8_t>()](int64_t i) { count += flags[i] != 0; });
  Tensor out = run.allocate(Role::dense_result, Type::i64, {mask.rank(), count});
  if (out.size() > 0) run.launch("", [&] { list_coordinates(mask, out); });
  run.give(std::move(out));
});

const Kind kTriangle("triangle", [](const Parameter& p) -> Work {
  return [upper = p["upper"].flag()](Run& run) {
    if (run.input(0).rank() < 2) fail({"expected matrices, not the shape ", run.input(0).shape});
    const Tensor x = contiguous(run, run.input(0));
    const int64_t rows = x.shape[x.rank() - 2], columns = x.shape.back();
    Tensor out = run.allocate(Role::dense_result, x.type, x.shape);
    run.launch("", [&] {
      const int64_t diagonal =
          run.optional(1) ? std::clamp(read_integer(run.input(1), "k"), -rows, columns) : 0;
      const int64_t bytes = columns * x.item_size();
      ops::tensor::split(columns ? x.size() / columns : 0, x.size(), [&](int64_t first, int64_t end) {
        for (int64_t row = first; row < end; ++row) {
          const int64_t cut = std::clamp<int64_t>(row % rows + diagonal + !upper, 0, columns) * x.item_size();
          const int64_t start = row * bytes + (upper ? cut : 0), kept = upper ? bytes - cut : cut;
          move_long_slice(out.data() + start, x.data() + start, kept);
          std::memset(out.data() + row * bytes + (upper ? 0 : cut), 0, static_cast<size_t>(bytes - kept));
        }
      });
    });
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
