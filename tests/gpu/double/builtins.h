// Included before kernels.hip in a host build: the GPU's keywords and builtins, written out.
//
// The lane layouts are those that AMD's matrix instruction calculator prints. They share nothing with
// csrc/kernels/hip/tile_ops.h, which they test.
#pragma once

#include <utility>

#include "work_group.h"

extern "C" __attribute__((visibility("hidden"))) char __start_lds[], __stop_lds[];

namespace emulator {

template <class... Parameters>
struct Signature {
  template <void (*Function)(Parameters...), std::size_t... I>
  static void unpack(const char* const* arguments, std::index_sequence<I...>) {
    Function(*reinterpret_cast<const Parameters*>(arguments[I])...);
  }

  template <void (*Function)(Parameters...)>
  static void run(const char* const* arguments) {
    unpack<Function>(arguments, std::index_sequence_for<Parameters...>());
  }

  template <void (*Function)(Parameters...)>
  static constexpr Kernel describe(unsigned wave_size) {
    return {run<Function>, sizeof...(Parameters), {sizeof(Parameters)...},
            wave_size,     __start_lds,           __stop_lds};
  }
};
template <class... Parameters>
Signature<Parameters...> signature_of(void (*)(Parameters...));

struct Bfloat16 {
  unsigned short bits;
  operator double() const { return __builtin_bit_cast(float, unsigned{bits} << 16); }
};

// Element e of a lane's operands is A[lane % 16][depth_of] and B[depth_of][lane % 16], and element r of its
// accumulator is D[row_of][lane % 16]. g is lane / 16.
struct Layout {
  int wave_size, depth;
  int (*depth_of)(int g, int e, int elements);
  int (*row_of)(int g, int r);
};

constexpr Layout mfma(int depth) {
  return {64, depth, [](int g, int e, int n) { return n * g + e; }, [](int g, int r) { return 4 * g + r; }};
}
constexpr Layout kRdna3{32, 16, [](int, int e, int) { return e; }, [](int g, int r) { return 2 * r + g; }};
constexpr Layout kRdna4Bytes{32, 16, [](int g, int e, int) { return 8 * g + e; },
                             [](int g, int r) { return 8 * g + r; }};
constexpr Layout kRdna4Halves{32, 16, [](int g, int e, int) { return e / 4 * 8 + 4 * g + e % 4; },
                              kRdna4Bytes.row_of};

inline float add(float sum, double term) { return sum + term; }
inline int add(int sum, double term) { return static_cast<unsigned>(sum + static_cast<long long>(term)); }

template <class Element, class Operand, class Accumulator>
Accumulator multiply(const Layout& layout, const Operand& a, const Operand& b, Accumulator sums) {
  constexpr int kElements = sizeof(Operand) / sizeof(Element);
  const int lane = work_item % layout.wave_size, line = lane % 16, g = lane / 16;
  Operands& shared = wave_operands();
  for (int e = 0; e < kElements; ++e) {
    const int k = layout.depth_of(g, e, kElements);
    const double values[2] = {static_cast<double>(reinterpret_cast<const Element*>(&a)[e]),
                              static_cast<double>(reinterpret_cast<const Element*>(&b)[e])};
    const double earlier[2] = {shared.a[line][k], shared.b[line][k]};
    if (g > 0 && kElements == layout.depth && __builtin_memcmp(values, earlier, sizeof values)) {
      fault("on RDNA3, lanes 16 to 31 must repeat the operands of lanes 0 to 15");
    }
    shared.a[line][k] = values[0];
    shared.b[line][k] = values[1];
  }
  meet_wave();
  for (int r = 0; r < 256 / layout.wave_size; ++r) {
    sums[r] = add(sums[r], dot(shared, layout.row_of(g, r), line, layout.depth));
  }
  return sums;
}

inline int dot4(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<signed char>(a >> shift) * static_cast<signed char>(b >> shift);
  }
  return sum;
}

// The emulation knows only signed operands, no clamping and no broadcasts.
template <bool Plain, class T>
T plain(T result) {
  static_assert(Plain, "this modifier is not emulated");
  return result;
}

}  // namespace emulator

#define UIF_DEVICE inline
#define UIF_SHARED static __attribute__((section("lds")))
#define UIF_UNROLL
#define UIF_ROLLED
#define UIF_KERNEL(name, ...)                                                          \
  static void name##_body(__VA_ARGS__);                                                \
  extern "C" __attribute__((visibility("default"))) const emulator::Kernel name =      \
      decltype(emulator::signature_of(name##_body))::describe<name##_body>(kWaveSize); \
  static void name##_body(__VA_ARGS__)

#define __builtin_amdgcn_workitem_id_x() emulator::work_item
#define __builtin_amdgcn_workgroup_id_x() emulator::work_group
#define __builtin_amdgcn_s_barrier() emulator::barrier()
#define __builtin_amdgcn_fence(...) asm volatile("" ::: "memory")
#define __builtin_amdgcn_sdot4(a, b, c, clamp) emulator::plain<!clamp>(emulator::dot4(a, b, c))

#define EMULATE(Element, layout, a, b, c) emulator::multiply<Element>(emulator::layout, a, b, c)
#define MFMA(Element, depth, a, b, c, cbsz, abid, blgp) \
  emulator::plain<!(cbsz || abid || blgp)>(EMULATE(Element, mfma(depth), a, b, c))
#define WMMA_BYTES(layout, a_signed, a, b_signed, b, c, clamp) \
  emulator::plain<(a_signed && b_signed && !clamp)>(EMULATE(signed char, layout, a, b, c))

#define __builtin_amdgcn_mfma_f32_16x16x4f32(...) MFMA(float, 4, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(...) MFMA(_Float16, 16, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x8bf16(...) MFMA(emulator::Bfloat16, 8, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(...) MFMA(emulator::Bfloat16, 16, __VA_ARGS__)
#define __builtin_amdgcn_mfma_i32_16x16x16i8(...) MFMA(signed char, 16, __VA_ARGS__)
#define __builtin_amdgcn_mfma_i32_16x16x32_i8(...) MFMA(signed char, 32, __VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(...) EMULATE(_Float16, kRdna3, __VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(...) EMULATE(emulator::Bfloat16, kRdna3, __VA_ARGS__)
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(...) WMMA_BYTES(kRdna3, __VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(...) EMULATE(_Float16, kRdna4Halves, __VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(...) \
  EMULATE(emulator::Bfloat16, kRdna4Halves, __VA_ARGS__)
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(...) WMMA_BYTES(kRdna4Bytes, __VA_ARGS__)
