#include "ops/tensor/plain.h"

#include <cmath>
#include <limits>
#include <type_traits>

#include "ops/tensor/split.h"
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
  if constexpr (std::is_same_v<From, Truth>) {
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

template <class T>
struct Arithmetic {
  static constexpr bool kReal = std::is_floating_point_v<T>;
  using Wrapping = std::conditional_t<kReal, T, std::conditional_t<sizeof(T) == 4, std::uint32_t, uint64_t>>;

  static bool is_negative(T a) {
    if constexpr (std::is_signed_v<T>) return a < 0;
    return false;
  }
  static T add(T a, T b) { return static_cast<T>(Wrapping(a) + Wrapping(b)); }
  static T sub(T a, T b) { return static_cast<T>(Wrapping(a) - Wrapping(b)); }
  static T mul(T a, T b) { return static_cast<T>(Wrapping(a) * Wrapping(b)); }
  static T neg(T a) { return mul(a, static_cast<T>(-1)); }
  static T max(T a, T b) { return a > b || a != a ? a : b; }
  static T min(T a, T b) { return a < b || a != a ? a : b; }
  static T sign(T a) { return a > 0 ? 1 : is_negative(a) ? static_cast<T>(-1) : a; }
  static T abs(T a) {
    if constexpr (kReal) return std::fabs(a);
    return is_negative(a) ? neg(a) : a;
  }
  static T div(T a, T b) {
    if (!kReal && (b == 0 || (is_negative(b) && neg(b) == 1))) return mul(a, b);  // These two would trap.
    return a / b;
  }
  static T fmod(T a, T b) {
    if constexpr (kReal) return std::fmod(a, b);
    return b == 0 ? 0 : sub(a, mul(div(a, b), b));
  }
  static T mod(T a, T b) {
    const T rest = fmod(a, b);
    if (rest == 0) return kReal && is_negative(b) ? neg(0) : 0;
    return is_negative(rest) != is_negative(b) ? add(rest, b) : rest;
  }
  static T pow(T base, T exponent) {
    if constexpr (kReal) {
      return std::pow(base, exponent);
    } else {
      if (is_negative(exponent) && abs(base) != 1) return 0;
      T result = 1;
      for (auto bits = static_cast<uint64_t>(exponent); bits; bits >>= 1, base = mul(base, base)) {
        if (bits & 1) result = mul(result, base);
      }
      return result;
    }
  }
};

template <class T>
void compute_row(Function function, const T* a, const T* b, const T* c, T* out, int64_t count) {
  using A = Arithmetic<T>;
  const auto unary = [&](auto f) {
    for (int64_t i = 0; i < count; ++i) out[i] = convert<T>(f(a[i]));
  };
  const auto rounded = [&](auto f) { unary([&](T x) { return A::kReal ? convert<T>(f(x)) : x; }); };
  const auto binary = [&](auto f) {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(f(a[i], b[i]));
  };
  const auto test = [&](auto f) { binary([&](T x, T y) { return f(x, y) ? T{1} : T{0}; }); };
  // clang-format off
  switch (function) {
    case Function::cast: return unary([](T x) { return x; });
    case Function::abs: return unary([](T x) { return A::abs(x); });
    case Function::neg: return unary([](T x) { return A::neg(x); });
    case Function::sign: return unary([](T x) { return A::sign(x); });
    case Function::floor: return rounded([](T x) { return std::floor(x); });
    case Function::ceil: return rounded([](T x) { return std::ceil(x); });
    case Function::round: return rounded([](T x) { return std::rint(x); });
    case Function::log: return unary([](T x) { return std::log(x); });
    case Function::reciprocal: return unary([](T x) { return A::div(1, x); });
    case Function::sqrt: return unary([](T x) { return std::sqrt(x); });
    case Function::logical_not: return unary([](T x) { return x == 0 ? T{1} : T{0}; });
    case Function::add: return binary([](T x, T y) { return A::add(x, y); });
    case Function::sub: return binary([](T x, T y) { return A::sub(x, y); });
    case Function::mul: return binary([](T x, T y) { return A::mul(x, y); });
    case Function::div: return binary([](T x, T y) { return A::div(x, y); });
    case Function::max: return binary([](T x, T y) { return A::max(x, y); });
    case Function::min: return binary([](T x, T y) { return A::min(x, y); });
    case Function::prelu: return binary([](T x, T y) { return A::is_negative(x) ? A::mul(x, y) : x; });
    case Function::pow: return binary([](T x, T y) { return A::pow(x, y); });
    case Function::mod: return binary([](T x, T y) { return A::mod(x, y); });
    case Function::fmod: return binary([](T x, T y) { return A::fmod(x, y); });
    case Function::equal: return test([](T x, T y) { return x == y; });
    case Function::less: return test([](T x, T y) { return x < y; });
    case Function::less_or_equal: return test([](T x, T y) { return x <= y; });
    case Function::greater: return test([](T x, T y) { return x > y; });
    case Function::greater_or_equal: return test([](T x, T y) { return x >= y; });
    case Function::logical_and: return test([](T x, T y) { return (x != 0) & (y != 0); });
    case Function::logical_or: return test([](T x, T y) { return (x != 0) | (y != 0); });
    case Function::where:
      for (int64_t i = 0; i < count; ++i) {
        const T first = b[i], second = c[i];
        out[i] = a[i] != 0 ? first : second;
      }
  }
  // clang-format on
}

template <class T>
void compute_tile(const View* tiles, Function function, Type work, const Type* types) {
  const int result = operand_count(function);
  if (function == Function::cast && types[1] == work)
    return with_type(types[0], [&](auto from) { convert_tile<T, decltype(from)>(tiles[0], tiles[1]); });
  const Shape& shape = tiles[result].shape;
  runtime::Scratch scratch;
  View dense[kernels::kMaxOperands + 1];
  for (int i = 0; i <= result; ++i) {
    dense[i] = dense_view(tiles[i].data, facts(work).dtype, shape);
    const auto lies_densely = [&](int axis) {
      return shape[axis] == 1 || tiles[i].strides[axis] == dense[i].strides[axis];
    };
    if (types[i] == work && lies_densely(kWidth) && lies_densely(kChannel)) continue;
    dense[i].data = scratch.take(static_cast<size_t>(dense[i].bytes()));
    if (i < result)
      with_type(types[i], [&](auto from) { convert_tile<T, decltype(from)>(tiles[i], dense[i]); });
  }
  const auto row = [&](int i) { return reinterpret_cast<T*>(dense[i].data); };
  compute_row<T>(function, row(0), row(1), row(2), row(result), dense[result].size());
  if (dense[result].data != tiles[result].data)
    with_type(types[result], [&](auto to) { convert_tile<decltype(to), T>(dense[result], tiles[result]); });
}

// Calls body(index of the result, first element) for each column of a stack.
template <class T, class Body>
void for_each_column(const Stack& x, const Body& body) {
  const int64_t columns = x.outer * x.inner;
  split(columns, columns * std::max<int64_t>(x.n, 1), [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i)
      body(i, reinterpret_cast<const T*>(x.data) + (x.n ? i / x.inner * x.n * x.inner + i % x.inner : 0));
  });
}

}  // namespace

void compute(const Elementwise& loop, Function function, Type work, const Type* types) {
  const auto compute_in = [&](auto zero) {
    loop.for_each_tile(
        [=](const View* tiles) { compute_tile<decltype(zero)>(tiles, function, work, types); });
  };
  // The baseline has no vector comparison of 64-bit integers, and narrower ones go twice as fast anyway.
  const auto fits_int32 = [](Type type) { return type <= Type::i32; };
  if (work != Type::i64 || !std::all_of(types, types + operand_count(function) + 1, fits_int32))
    return with_wide_type(work, compute_in);
  work = Type::i32;
  compute_in(std::int32_t{});
}

void fold(Function function, Type type, const Stack& x, byte* out) {
  with_wide_type(type, [&](auto zero) {
    using T = decltype(zero);
    using A = Arithmetic<T>;
    const auto with = [&](auto combine, T nothing) {
      for_each_column<T>(x, [&](int64_t index, const T* column) {
        T total = x.n ? column[0] : nothing;
        in_turn(1, x.n, [&](int64_t i) { total = combine(total, column[i * x.inner]); });
        reinterpret_cast<T*>(out)[index] = total;
      });
    };
    if (function == Function::add) return with([](T a, T b) { return A::add(a, b); }, 0);
    if (function == Function::mul) return with([](T a, T b) { return A::mul(a, b); }, 1);
    with(function == Function::max ? A::max : A::min, 0);
  });
}

void find_largest(Type type, const Stack& x, bool last, int64_t* out) {
  with_wide_type(type, [&](auto zero) {
    using T = decltype(zero);
    for_each_column<T>(x, [&](int64_t index, const T* column) {
      const int64_t step = last ? -1 : 1, start = last ? x.n - 1 : 0;
      int64_t place = start;
      T best = column[start * x.inner];
      in_turn(1, x.n, [&](int64_t seen) {
        const int64_t i = start + seen * step;
        if (!(column[i * x.inner] <= best) && best == best) best = column[i * x.inner], place = i;
      });
      out[index] = place;
    });
  });
}

}  // namespace uif::ops::tensor
