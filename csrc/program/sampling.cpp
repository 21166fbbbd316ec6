#include "program/sampling.h"

#include <cstring>
#include <utility>

#include "ops/tensor/plain.h"
#include "program/arithmetic.h"
#include "program/moves.h"
#include "runtime/registry.h"

namespace uif::program {

Tensor sampled_image(Run& run, const Tensor& x, Combination combination) {
  const bool keeps_type = combination == Combination::copy || x.type == Type::f32;
  const Tensor image = keeps_type ? x : cast(run, Role::temporary, x, Type::f64);
  if (image.shape[1] == 1 || image.strides[1] == image.item_size()) return image;
  return copy(run, image, run.allocate(Role::temporary, image.type, x.shape, channels_last_order(x.rank())));
}

template <class T>
Sampler<T>::Sampler(const Tensor& image, Combination combination, const Tensor& out, int64_t first_pixel)
    : image_(image.data()),
      combination_(combination),
      channels_(image.shape[1]),
      pixel_bytes_(channels_ * image.item_size()) {
  out_ = out.data() + first_pixel * pixel_bytes_;
}

template <class T>
void Sampler<T>::make_room(int64_t most) {
  constexpr int64_t kUsualTaps = 1024;
  flush();
  runtime::check_interrupt();
  used_ = 0;
  offsets_.resize(std::max(offsets_.size(), static_cast<size_t>(std::max(most, kUsualTaps))));
  weights_.resize(offsets_.size());
}

template <class T>
void Sampler<T>::flush() {
  if (pixels_ == 0) return;
  const int64_t pixels = std::exchange(pixels_, 0);
  const int64_t* offsets = offsets_.data() + (used_ - pixels * taps_);
  const T* weights = weights_.data() + (used_ - pixels * taps_);
  std::byte* out = std::exchange(out_, out_ + pixels * pixel_bytes_);
  if (taps_ == 0) return static_cast<void>(std::memset(out, 0, static_cast<size_t>(pixels * pixel_bytes_)));
  if (combination_ == Combination::sum && channels_ == 1) {  // The kernel would use one lane.
    for (int64_t pixel = 0, tap = 0; pixel < pixels; ++pixel) {
      T sum = 0;
      for (const int64_t end = tap + taps_; tap < end; ++tap)
        sum += weights[tap] * *reinterpret_cast<const T*>(image_ + offsets[tap]);
      reinterpret_cast<T*>(out)[pixel] = sum;
    }
    return;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (combination_ == Combination::sum) {
      return runtime::active_kernels().tensor.weighted_sum(
          {image_, 0, offsets, weights, taps_, taps_, pixels, channels_, out, pixel_bytes_, 0, 1});
    }
  }
  for (; out < out_; out += pixel_bytes_, offsets += taps_, weights += taps_) {
    if (combination_ == Combination::copy) {
      std::memcpy(out, image_ + *offsets, static_cast<size_t>(pixel_bytes_));
      continue;
    }
    T* const results = reinterpret_cast<T*>(out);
    const auto take = [&](int64_t tap) {
      const T* const values = reinterpret_cast<const T*>(image_ + offsets[tap]);
      for (int64_t c = 0; c < channels_; ++c) {
        const T term = weights[tap] * values[c];
        if (tap > 0 && combination_ == Combination::sum) {
          results[c] += term;
        } else if (tap == 0 || term > results[c] || term != term) {
          results[c] = term;
        }
      }
    };
    ops::tensor::in_turn(0, taps_, take, channels_);
  }
}

template class Sampler<float>;
template class Sampler<double>;

}  // namespace uif::program
