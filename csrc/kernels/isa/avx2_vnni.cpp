// AVX-VNNI: four unsigned-by-signed byte products a lane, without saturation.
#include "kernels/isa/avx2.h"
#include "kernels/multiply.h"
#include "kernels/products.h"

namespace uif::kernels::UIF_VARIANT {
namespace {

struct ByteProduct : LaneProduct<I32, F32, uint8_t, int8_t> {
  static UIF_INLINE I32::Reg multiply_add(I32::Reg a, I32::Reg b, I32::Reg sum) {
    return _mm256_dpbusd_avx_epi32(sum, a, b);
  }
};

}  // namespace

void install(KernelTable& table) { table.i8 = make_engine<ByteProduct, Tiles>(); }

}  // namespace uif::kernels::UIF_VARIANT
