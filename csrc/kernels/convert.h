// Conversions between element types, row by row.
#pragma once

#include "kernels/activation.h"
#include "kernels/half.h"

namespace uif::kernels {
namespace {

template <class From, class To, class Body>
UIF_INLINE void for_each_row(const Rows& rows, Body body) {
  const Rows r = rows;
  for (int64_t i = 0; i < r.rows; ++i)
    body(as<From>(r.from + i * r.from_stride), as<To>(r.to + i * r.to_stride), r.count);
}

// For conversions that compilers vectorise well unaided. Blocks of a fixed size keep short rows quick.
template <class From, class To, class Function>
UIF_INLINE void convert_elements(const Rows& rows, Function function) {
  for_each_row<From, To>(rows, [&](const From* __restrict from, To* __restrict to, int64_t count) UIF_LAMBDA {
    constexpr int kBlock = 16;
    const auto convert_block = [&](int64_t first) UIF_LAMBDA {
      From in[kBlock];
      To out[kBlock];
      memcpy(in, from + first, sizeof in);
      for (int j = 0; j < kBlock; ++j) out[j] = function(in[j]);
      memcpy(to + first, out, sizeof out);
    };
    if (count < kBlock) {
      UIF_NO_UNROLL
      for (int64_t j = 0; j < count; ++j) to[j] = function(from[j]);
      return;
    }
    UIF_NO_UNROLL
    for (int64_t j = 0; j < count - kBlock; j += kBlock) convert_block(j);
    convert_block(count - kBlock);
  });
}

template <class V, class From, class To, class Function>
UIF_INLINE void convert_vectors(const Rows& rows, Function function) {
  for_each_row<From, To>(rows, [&](const From* from, To* to, int64_t count) UIF_LAMBDA {
    for_each_vector<V>(count, [&](int64_t j, auto access)
                                  UIF_LAMBDA { access.store(to + j, function(access.load(from + j))); });
  });
}

template <class V, class From, class To>
void cast_vectors(const Rows& rows, Quantization) {
  convert_vectors<V, From, To>(rows, [](auto x) UIF_LAMBDA { return x; });
}

template <class From, class To>
void cast_elements(const Rows& rows, Quantization) {
  convert_elements<From, To>(rows, [](From x) UIF_LAMBDA { return static_cast<To>(x); });
}

template <class V, class From>
void dequantize(const Rows& rows, Quantization q) {
  const auto scale = V::broadcast(q.scale), zero_point = V::broadcast(static_cast<float>(q.zero_point));
  convert_vectors<V, From, float>(rows,
                                  [&](auto x) UIF_LAMBDA { return V::mul(V::sub(x, zero_point), scale); });
}

template <class V, bool Divides>
void quantize_rows(const Rows& rows, float step, ByteFormat format) {
  constexpr int kBlock = 4 * V::kLanes;
  const auto scale = V::broadcast(step);
  const auto quantize_block = [&](const float* from, byte* to) UIF_LAMBDA {
    typename V::Reg x[4];
    UIF_UNROLL
    for (int i = 0; i < 4; ++i) {
      x[i] = V::load(from + i * V::kLanes);
      x[i] = V::min(V::broadcast(kLargestStep), Divides ? V::div(x[i], scale) : x[i]);
    }
    V::store_bytes(to, x, format);
  };
  for_each_row<float, byte>(rows, [&](const float* from, byte* to, int64_t count) UIF_LAMBDA {
    if (count < kBlock) {
      float in[kBlock] = {};
      byte out[kBlock];
      copy_few<sizeof in / 2, sizeof(float)>(in, from, count * int64_t{sizeof(float)});
      quantize_block(in, out);
      return copy_few<kBlock / 2>(to, out, count);
    }
    for (int64_t j = 0; j < count - kBlock; j += kBlock) quantize_block(from + j, to + j);
    quantize_block(from + count - kBlock, to + count - kBlock);
  });
}

template <class V, bool Signed>
void quantize(const Rows& rows, Quantization q) {
  (q.scale == 1 ? quantize_rows<V, false> : quantize_rows<V, true>)(rows, q.scale,
                                                                    byte_format(Signed, q.zero_point));
}

template <class From, class To>
void subtract_zero_point(const Rows& rows, Quantization q) {
  convert_elements<From, To>(rows, [&](From x) UIF_LAMBDA { return static_cast<To>(x - q.zero_point); });
}

template <class V>
void install_conversions(CopyKernels& k) {
  const auto both_ways = [&](DType type, Convert to_float, Convert from_float) {
    k.to_float[static_cast<int>(type)] = to_float;
    k.from_float[static_cast<int>(type)] = from_float;
  };
  both_ways(DType::f64, cast_elements<double, float>, cast_elements<float, double>);
  both_ways(DType::f16, cast_vectors<V, Half, float>, cast_vectors<V, float, Half>);
  both_ways(DType::bf16, cast_vectors<V, BFloat, float>, [](const Rows& rows, Quantization) {
    convert_elements<float, BFloat>(rows, [](float x) UIF_LAMBDA { return to_bfloat(x); });
  });
  both_ways(DType::i8, dequantize<V, int8_t>, quantize<V, true>);
  both_ways(DType::u8, dequantize<V, uint8_t>, quantize<V, false>);
  both_ways(DType::i32, cast_vectors<V, int32_t, float>, cast_vectors<V, float, int32_t>);
  k.to_i16[0] = subtract_zero_point<int8_t, int16_t>;
  k.to_i16[1] = subtract_zero_point<uint8_t, int16_t>;
  k.shift_bytes = subtract_zero_point<uint8_t, uint8_t>;
}

}  // namespace
}  // namespace uif::kernels
