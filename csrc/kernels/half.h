// 16-bit floats, one at a time and without branches, so that loops over them vectorise.
#pragma once

#include "kernels/common.h"

namespace uif::kernels {
namespace {

UIF_INLINE uint32_t bits_of(float x) { return read_unaligned<uint32_t>(&x); }
UIF_INLINE float float_of(uint32_t bits) { return read_unaligned<float>(&bits); }

UIF_INLINE BFloat to_bfloat(float x) {
  const uint32_t bits = bits_of(x);
  const uint32_t rounded = bits + 0x7fff + ((bits >> 16) & 1);
  const uint32_t quiet_nan = bits | 0x400000;
  return {static_cast<uint16_t>((x != x ? quiet_nan : rounded) >> 16)};
}

UIF_INLINE Half to_half(float x) {
  const uint32_t sign = (bits_of(x) >> 16) & 0x8000, size = bits_of(x) & 0x7fffffff;
  // One half has the spacing of float16's subnormals, so adding it rounds to them.
  const uint32_t subnormal = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
  const uint32_t normal = (size - (112u << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
  const uint32_t finite = size < (113u << 23) ? subnormal : lesser<uint32_t>(normal, 0x7c00);
  return {static_cast<uint16_t>(sign | (size > 0x7f800000 ? 0x7e00 : finite))};
}

}  // namespace
}  // namespace uif::kernels
