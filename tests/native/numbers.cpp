#include "numbers.h"

#include <cmath>
#include <cstring>

namespace uif::testing {
namespace {

template <class T>
T read(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T, class Value>
void write(std::byte* to, Value value) {
  const T converted = static_cast<T>(value);
  std::memcpy(to, &converted, sizeof converted);
}

double decode_f16(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                      : exponent == 0 ? fraction * 0x1p-24
                                      : (1024 + fraction) * 0x1p-25 * (1 << exponent);
  return bits >> 15 ? -size : size;
}

// Rounds towards zero.
std::uint32_t encode_f16(float value) {
  const auto bits = read<std::uint32_t>(&value);
  const std::uint32_t sign = bits >> 31 << 15;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
  if (std::fabs(value) < 0x1p-14f) return sign | static_cast<std::uint32_t>(std::fabs(value) * 0x1p24f);
  return sign | (((bits & 0x7fffffff) >> 13) - ((127 - 15) << 10));
}

}  // namespace

const char* name_of(DType type) {
  const char* const names[kDTypeCount] = {"f32", "f64", "f16", "bf16", "i8", "u8", "i16", "i32"};
  return names[static_cast<int>(type)];
}

bool is_float(DType type) { return rounding_error(type) > 0; }

double rounding_error(DType type) {
  return type == DType::f64    ? 0x1p-53
         : type == DType::f32  ? 0x1p-24
         : type == DType::f16  ? 0x1p-11
         : type == DType::bf16 ? 0x1p-8
                               : 0;
}

int lowest_8bit(DType type) { return type == DType::i8 ? -128 : 0; }

double load(DType type, const std::byte* from) {
  switch (type) {
    case DType::f32:
      return read<float>(from);
    case DType::f64:
      return read<double>(from);
    case DType::f16:
      return decode_f16(read<std::uint16_t>(from));
    case DType::bf16: {
      const std::uint32_t bits = std::uint32_t{read<std::uint16_t>(from)} << 16;
      return read<float>(&bits);
    }
    case DType::i8:
      return read<std::int8_t>(from);
    case DType::u8:
      return read<std::uint8_t>(from);
    case DType::i16:
      return read<std::int16_t>(from);
    default:
      return read<std::int32_t>(from);
  }
}

void store(DType type, std::byte* to, double value) {
  const auto single = static_cast<float>(value);
  switch (type) {
    case DType::f32:
      return write<float>(to, value);
    case DType::f64:
      return write<double>(to, value);
    case DType::f16:
      return write<std::uint16_t>(to, encode_f16(single));
    case DType::bf16:
      return write<std::uint16_t>(to, read<std::uint32_t>(&single) >> 16);
    case DType::i8:
      return write<std::int8_t>(to, value);
    case DType::u8:
      return write<std::uint8_t>(to, value);
    case DType::i16:
      return write<std::int16_t>(to, value);
    default:
      return write<std::int32_t>(to, value);
  }
}

}  // namespace uif::testing
