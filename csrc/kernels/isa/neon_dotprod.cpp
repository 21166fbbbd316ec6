// Arm's dot product: four signed byte products a lane.
#include "kernels/isa/neon.h"
#include "kernels/multiply.h"
#include "kernels/products.h"

namespace uif::kernels::UIF_VARIANT {
namespace {

struct ByteProduct : LaneProduct<I32, F32, int8_t, int8_t> {
  static UIF_INLINE I32::Reg multiply_add(I32::Reg a, I32::Reg b, I32::Reg sum) {
    return vdotq_s32(sum, vreinterpretq_s8_s32(b), vreinterpretq_s8_s32(a));
  }
};

}  // namespace

void install(KernelTable& table) { table.i8 = make_engine<ByteProduct, Tiles>(); }

}  // namespace uif::kernels::UIF_VARIANT
