// The element types of a model's tensors. The dispatched kernels know only some of them, as a DType.
#pragma once

#include "kernels/types.h"

namespace uif::ops::tensor {

enum class Type { boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32, f64 };

struct TypeFacts {
  const char* name;  // NumPy's
  char kind;         // NumPy's too: b, i, u or f
  int64_t size;
  DType dtype;  // the same type or, where the kernels lack it, one of its size, in which it can be moved
};

inline constexpr TypeFacts kTypes[] = {
    {"bool", 'b', 1, DType::u8},     {"int8", 'i', 1, DType::i8},     {"uint8", 'u', 1, DType::u8},
    {"int16", 'i', 2, DType::i16},   {"uint16", 'u', 2, DType::i16},  {"int32", 'i', 4, DType::i32},
    {"uint32", 'u', 4, DType::i32},  {"int64", 'i', 8, DType::f64},   {"uint64", 'u', 8, DType::f64},
    {"float16", 'f', 2, DType::f16}, {"float32", 'f', 4, DType::f32}, {"float64", 'f', 8, DType::f64}};

constexpr const TypeFacts& facts(Type type) { return kTypes[static_cast<int>(type)]; }
constexpr bool is_real(Type type) { return facts(type).kind == 'f'; }
constexpr bool is_whole(Type type) { return facts(type).kind == 'i' || facts(type).kind == 'u'; }
constexpr bool is_byte(Type type) { return type == Type::i8 || type == Type::u8; }

// One of the four types that plain loops compute in. It holds every value of `type`.
constexpr Type widened(Type type) {
  if (type == Type::f16) return Type::f32;
  return is_real(type) || type == Type::u64 ? type : Type::i64;
}

// Calls body(T{}) with the C++ type of a widened type.
template <class Body>
void with_wide_type(Type type, const Body& body) {
  if (type == Type::f32) return body(float{});
  if (type == Type::f64) return body(double{});
  if (type == Type::u64) return body(std::uint64_t{});
  body(int64_t{});
}

}  // namespace uif::ops::tensor
