// The aarch64 baseline.
#include "kernels/isa/neon.h"

#include "kernels/install.h"

namespace uif::kernels::UIF_VARIANT {
namespace {

struct WideningProduct {
  using A = int16_t;
  using B = int16_t;
  using Sums = I32;
  using Results = F32;
  using Operand = int16x4_t;
  static constexpr int kGroup = 1;
  static constexpr int kSumsInFlight = 8;

  static UIF_INLINE Operand broadcast(const byte* p) { return vld1_dup_s16(as<int16_t>(p)); }
  static UIF_INLINE Operand load(const int16_t* p) { return vld1_s16(p); }
  static UIF_INLINE Operand load(const int8_t* p) { return load_four_widened(p); }
  static UIF_INLINE I32::Reg multiply_add(Operand a, Operand b, I32::Reg sum) { return vmlal_s16(sum, b, a); }
  static UIF_INLINE F32::Reg result(I32::Reg sum) { return F32::from(sum); }
};

}  // namespace

void install(KernelTable& table) {
  install_arithmetic<F32, F64, Tiles>(table);
  install_low_bits<I32, F32>(table.low_bit);
  install_moves<Bytes128, Bytes128>(table.copy);
  table.i16 = make_engine<WideningProduct, Tiles, int8_t>();
}

}  // namespace uif::kernels::UIF_VARIANT
