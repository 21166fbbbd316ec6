#include "ops/tensor/plain.h"

#include "ops/tensor/scalars.h"
#include "ops/tensor/split.h"
#include "runtime/registry.h"
#include "runtime/scratch.h"

namespace uif::ops::tensor {
namespace {

using std::uint64_t;

// Any byte but zero is true, which a C++ bool cannot be trusted with.
struct Truth {
  std::uint8_t byte;
};

template <class To, class From>
To convert(From x) {
  if constexpr (std::is_same_v<From, To>) {
    return x;
  } else if constexpr (std::is_same_v<From, Truth>) {
    return static_cast<To>(x.byte != 0);
  } else if constexpr (std::is_same_v<To, Truth>) {
    return {static_cast<std::uint8_t>(x != 0)};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // C++ leaves a value that is out of range undefined.
    if (x >= -0x1p63 && x < 0x1p63) return static_cast<To>(static_cast<int64_t>(x));
    return x >= 0 && x < 0x1p64 ? static_cast<To>(static_cast<uint64_t>(x)) : std::numeric_limits<To>::min();
  } else {
    return static_cast<To>(x);
  }
}

template <class Body>
void with_type(Type type, const Body& body) {
  switch (type) {
    case Type::boolean:
      return body(Truth{});
    case Type::i8:
      return body(std::int8_t{});
    case Type::u8:
      return body(std::uint8_t{});
    case Type::i16:
      return body(std::int16_t{});
    case Type::u16:
    case Type::f16:
      return body(std::uint16_t{});
    case Type::i32:
      return body(std::int32_t{});
    case Type::u32:
      return body(std::uint32_t{});
    default:
      return with_wide_type(type, body);
  }
}

template <class To, class From>
void convert_tile(const View& from, const View& to) {
  const int64_t count = to.shape[kChannel], from_step = from.strides[kChannel],
                to_step = to.strides[kChannel];
  for (int64_t row = 0; row < to.shape[kWidth]; ++row) {
    const byte* source = from.data + row * from.strides[kWidth];
    byte* target = to.data + row * to.strides[kWidth];
    if (from_step == sizeof(From) && to_step == sizeof(To)) {
      for (int64_t i = 0; i < count; ++i)
        reinterpret_cast<To*>(target)[i] = convert<To>(reinterpret_cast<const From*>(source)[i]);
    } else if (from_step == 0 && to_step == sizeof(To)) {
      std::fill_n(reinterpret_cast<To*>(target), count, convert<To>(*reinterpret_cast<const From*>(source)));
    } else {
      for (int64_t i = 0; i < count; ++i) {
        *reinterpret_cast<To*>(target + i * to_step) =
            convert<To>(*reinterpret_cast<const From*>(source + i * from_step));
      }
    }
  }
}

using Conversion = void (*)(const View& from, const View& to);

// Calls body(T{}) with the C++ type of one that loops compute in, and returns whether `type` is one.
template <class Body>
bool with_work_type(Type type, const Body& body) {
  if (type == Type::i32) return body(std::int32_t{}), true;
  if (type == Type::boolean) return body(Truth{}), true;
  return type == widened(type) && (with_wide_type(type, body), true);
}

// Null between two different types of which loops compute in neither.
Conversion conversion(Type from, Type to) {
  if (from == to) {
    const int64_t size = facts(to).size;
    if (size < 4)
      return size == 1 ? convert_tile<std::uint8_t, std::uint8_t>
                       : convert_tile<std::uint16_t, std::uint16_t>;
    return size == 4 ? convert_tile<std::int32_t, std::int32_t> : convert_tile<int64_t, int64_t>;
  }
  Conversion found = nullptr;
  const auto into = [&](auto target) {
    with_type(from, [&](auto source) { found = convert_tile<decltype(target), decltype(source)>; });
  };
  const auto out_of = [&](auto source) {
    with_type(to, [&](auto target) { found = convert_tile<decltype(target), decltype(source)>; });
  };
  if (!with_work_type(to, into)) with_work_type(from, out_of);
  return found;
}

// Runs a row loop on tiles, through a buffer for each that is not dense or not of the type that it takes.
class TileLoop {
 public:
  TileLoop(Function function, Type work, const Type* types)
      : loop_(row_loop(function, work)), result_(operand_count(function)) {
    for (int i = 0; i <= result_; ++i) {
      const bool is_truth = i == result_ ? gives_truth(function) : i == 0 && function == Function::where;
      const Type taken = is_truth ? Type::boolean : work;
      operands_[i] = {facts(taken).dtype, taken == types[i],
                      i == result_ ? conversion(taken, types[i]) : conversion(types[i], taken)};
    }
  }

  void operator()(const View* tiles) const {
    const Shape& shape = tiles[result_].shape;
    runtime::Scratch scratch;
    byte* rows[kernels::kMaxOperands + 1];
    View dense;
    for (int i = 0; i <= result_; ++i) {
      dense = dense_view(tiles[i].data, operands_[i].dtype, shape);
      const auto lies_densely = [&](int axis) {
        return shape[axis] == 1 || tiles[i].strides[axis] == dense.strides[axis];
      };
      if (!operands_[i].has_that_type || !lies_densely(kWidth) || !lies_densely(kChannel)) {
        dense.data = scratch.take(static_cast<size_t>(dense.bytes()));
        if (i < result_) operands_[i].convert(tiles[i], dense);
      }
      rows[i] = dense.data;
    }
    loop_(rows, dense.size());
    if (dense.data != tiles[result_].data) operands_[result_].convert(dense, tiles[result_]);
  }

 private:
  struct Staging {
    DType dtype;  // as the loop takes it
    bool has_that_type;
    Conversion convert;
  };

  RowLoop loop_;
  int result_;
  Staging operands_[kernels::kMaxOperands + 1]{};
};

// Calls body(index of the first result, first element, count) for each block of adjacent columns of a stack.
template <class T, class Body>
void for_each_block(const Stack& x, const Body& body) {
  constexpr int64_t kColumns = 256;
  const int64_t across = pieces(x.inner, kColumns);
  split(x.outer * across, x.outer * x.inner * std::max<int64_t>(x.n, 1), [&](int64_t first, int64_t end) {
    for (int64_t block = first; block < end; ++block) {
      const int64_t outer = across == 1 ? block : block / across,
                    column = (block - outer * across) * kColumns;
      body(outer * x.inner + column,
           reinterpret_cast<const T*>(x.data) + (x.n ? outer * x.n * x.inner + column : 0),
           std::min(kColumns, x.inner - column));
    }
  });
}

template <class T, class Combine>
void fold_with(const Stack& x, T* out, T nothing, Combine combine) {
  for_each_block<T>(x, [&](int64_t index, const T* top, int64_t count) {
    T* totals = out + index;
    if (x.n == 0) return static_cast<void>(std::fill_n(totals, count, nothing));
    if (count == 1) {
      T total = top[0];
      in_turn(1, x.n, [&](int64_t i) { total = combine(total, top[i * x.inner]); });
      return static_cast<void>(*totals = total);
    }
    const auto take_row = [&](int64_t i) {
      const T* row = top + i * x.inner;
      for (int64_t j = 0; j < count; ++j) totals[j] = combine(totals[j], row[j]);
    };
    std::copy_n(top, count, totals);
    in_turn(1, x.n, take_row, count);
  });
}

template <class T, class Yields>
void find_with(const Stack& x, bool last, int64_t* out, Yields yields) {
  const int64_t step = last ? -1 : 1, start = last ? x.n - 1 : 0;
  for_each_block<T>(x, [&](int64_t index, const T* top, int64_t count) {
    const auto search = [&](int64_t j) {
      int64_t place = start;
      T best = top[start * x.inner + j];
      in_turn(1, x.n, [&](int64_t seen) {
        const int64_t i = start + seen * step;
        const T value = top[i * x.inner + j];
        if (!yields(value, best) && best == best) best = value, place = i;
      });
      out[index + j] = place;
    };
    in_turn(0, count, search, x.n);
  });
}

}  // namespace

void compute(const Elementwise& loop, Function function, Type work, const Type* types) {
  if (function == Function::cast) {
    if (const Conversion direct = conversion(types[0], types[1]))
      return loop.for_each_tile([direct](const View* tiles) { direct(tiles[0], tiles[1]); });
  }
  // The baseline has no vector comparison of 64-bit integers, and narrower ones go twice as fast anyway.
  const auto fits_int32 = [](Type type) { return type <= Type::i32; };
  if (work == Type::i64 && std::all_of(types, types + operand_count(function) + 1, fits_int32))
    work = Type::i32;
  const TileLoop body(function, work, types);
  loop.for_each_tile(std::cref(body));
}

void activate_float64(const Elementwise& loop, const Activation& activation) {
  const auto activate = runtime::active_kernels().f64.activate;
  const Conversion move = conversion(Type::f64, Type::f64);
  loop.for_each_tile([&](const View* tiles) {
    runtime::Scratch scratch;
    View dense = dense_view(nullptr, DType::f64, tiles[1].shape);
    dense.data = scratch.take(static_cast<size_t>(dense.bytes()));
    move(tiles[0], dense);
    activate(activation, dense.data, dense.bytes(), 1, dense.size());
    move(dense, tiles[1]);
  });
}

void fold(Function function, Type type, const Stack& x, byte* out) {
  with_wide_type(type, [&](auto zero) {
    using T = decltype(zero);
    using A = Arithmetic<T>;
    T* const totals = reinterpret_cast<T*>(out);
    if (function == Function::add) return fold_with<T>(x, totals, 0, [](T a, T b) { return A::add(a, b); });
    if (function == Function::mul) return fold_with<T>(x, totals, 1, [](T a, T b) { return A::mul(a, b); });
    if (function == Function::max) return fold_with<T>(x, totals, 0, [](T a, T b) { return A::max(a, b); });
    fold_with<T>(x, totals, 0, [](T a, T b) { return A::min(a, b); });
  });
}

void find_extreme(Type type, const Stack& x, bool smallest, bool last, int64_t* out) {
  with_wide_type(type, [&](auto zero) {
    using T = decltype(zero);
    if (smallest) return find_with<T>(x, last, out, [](T value, T best) { return value >= best; });
    find_with<T>(x, last, out, [](T value, T best) { return value <= best; });
  });
}

}  // namespace uif::ops::tensor
