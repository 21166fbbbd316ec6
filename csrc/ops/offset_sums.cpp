#include "ops/offset_sums.h"

#include "ops/tensor/split.h"

namespace uif::ops {

void finish(const OffsetSums& call) {
  using std::uint32_t;  // Sums may wrap on the way to an exact result.
  tensor::split(call.rows, call.rows * (call.depth + call.columns), [&](int64_t first, int64_t end) {
    const OffsetSums c = call;
    const std::uint8_t flip = c.is_signed ? 128 : 0;
    for (int64_t row = first; row < end; ++row) {
      auto total = static_cast<uint32_t>(c.depth * -(c.quantization.zero_point + flip));
      for (int64_t k = 0; k < c.depth; ++k) total += static_cast<std::uint8_t>(c.a[row * c.depth + k] ^ flip);
      const std::int32_t* const sums = c.sums + row * c.columns;
      float* const out = c.out + row * c.columns;
      for (int64_t j = 0; j < c.columns; ++j) {
        const uint32_t sum = static_cast<uint32_t>(sums[j]) - static_cast<uint32_t>(c.offsets[j]) * total;
        out[j] = static_cast<float>(static_cast<std::int32_t>(sum)) * (c.quantization.scale * c.scales[j]) +
                 c.bias[j];
      }
    }
  });
}

}  // namespace uif::ops
