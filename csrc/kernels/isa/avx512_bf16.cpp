// AVX-512 BF16: two bfloat16 products a lane. The instruction reads and writes subnormals as zero.
#include "kernels/isa/avx512.h"
#include "kernels/multiply.h"
#include "kernels/products.h"

namespace uif::kernels::UIF_VARIANT {
namespace {

struct BFloatProduct : LaneProduct<I32, F32, BFloat, BFloat> {
  using Sums = F32;

  // Bochs 3.0, which tests this, misreads the offset of vdpbf16ps's memory operand, so use a register.
  static UIF_INLINE I32::Reg load(const BFloat* p) {
    I32::Reg pairs = I32::load(p);
    UIF_PIN(pairs);
    return pairs;
  }
  static UIF_INLINE F32::Reg multiply_add(I32::Reg a, I32::Reg b, F32::Reg sum) {
    return _mm512_dpbf16_ps(sum, read_unaligned<__m512bh>(&a), read_unaligned<__m512bh>(&b));
  }
  static UIF_INLINE F32::Reg result(F32::Reg sum) { return sum; }
};

}  // namespace

void install(KernelTable& table) { table.bf16 = make_engine<BFloatProduct, Tiles>(); }

}  // namespace uif::kernels::UIF_VARIANT
