// For steps that read an image at places which depend on values: each output pixel combines a list of taps.
#pragma once

#include "program/run.h"

namespace uif::program {

enum class Combination {
  sum,      // of the weighted taps
  largest,  // of them
  copy,     // of at most one tap, in any type
};

// `x` as a Sampler reads it: each pixel's channels adjacent and, unless it is only copied, float32 or
// float64.
Tensor sampled_image(Run& run, const Tensor& x, Combination combination);

// Writes consecutive pixels of a dense channels-last result. Neighbours with equally many taps go to the
// kernel together. A pixel with no taps is zero. Weights are of type T, as is an image that is not just
// copied.
template <class T>
class Sampler {
 public:
  struct Taps {
    int64_t* offsets;  // in bytes, from the image's data
    T* weights;
  };

  Sampler(const Tensor& image, Combination combination, const Tensor& out, int64_t first_pixel);

  // Room for the next pixel's taps, of which `finish` then says how many were used.
  Taps begin(int64_t most) {
    if (used_ + most > static_cast<int64_t>(offsets_.size())) make_room(most);
    return {offsets_.data() + used_, weights_.data() + used_};
  }
  void finish(int64_t taps) {
    if (taps != taps_) flush(), taps_ = taps;
    used_ += taps, ++pixels_;
  }
  // Must be called after the last pixel.
  void flush();

 private:
  void make_room(int64_t most);

  const std::byte* image_;
  std::byte* out_;
  Combination combination_;
  int64_t channels_, pixel_bytes_;
  std::vector<int64_t> offsets_;
  std::vector<T> weights_;
  int64_t used_ = 0, pixels_ = 0, taps_ = 0;  // The last `pixels_`, of `taps_` each, are still to be written.
};

extern template class Sampler<float>;
extern template class Sampler<double>;

// Keys' cubic convolution kernel.
template <class T>
T cubic_weight(T distance, T a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? ((distance - 5) * distance + 8) * distance * a - 4 * a : 0;
}

}  // namespace uif::program
