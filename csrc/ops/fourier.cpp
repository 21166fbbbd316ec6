// A length whose factors are 2, 3 and 5 takes Stockham's passes. Any other is Bluestein's convolution with a
// chirp, at a length that does. An inverse transform is a forward one with the two parts exchanged.
#include "ops/fourier.h"

#include <cmath>
#include <limits>
#include <vector>

#include "ops/copy.h"
#include "ops/partition.h"
#include "runtime/registry.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

namespace uif::ops {
namespace {

constexpr int kRadices[] = {4, 2, 3, 5};
constexpr int kSignal = kHeight, kSample = kWidth, kPart = kChannel;

bool has_small_factors(int64_t length) {
  for (const int radix : kRadices) {
    while (length % radix == 0) length /= radix;
  }
  return length == 1;
}

// The length that the passes work at.
int64_t working_length(int64_t length) {
  if (has_small_factors(length)) return length;
  int64_t best = INT64_MAX;
  for (int64_t candidate : {1, 3, 5, 9, 15}) {
    while (candidate < 2 * length - 1) candidate *= 2;
    best = std::min(best, candidate);
  }
  return best;
}

template <class T>
struct Pair {
  T real, imaginary;

  Pair operator*(Pair z) const {
    return {real * z.real - imaginary * z.imaginary, real * z.imaginary + imaginary * z.real};
  }
};

// exp(-2 pi i k / order), exact at the quarter turns.
Pair<double> root_of_unity(int64_t k, int64_t order) {
  const double angle =
      1.57079632679489661923 * static_cast<double>(4 * k % order) / static_cast<double>(order);
  Pair<double> z{std::cos(angle), -std::sin(angle)};
  for (int64_t quarter = 4 * k / order; quarter > 0; --quarter) z = {z.imaginary, -z.real};
  return z;
}

// Each is the product of two from short lists, since the sines would take longer than a few transforms.
template <class T>
std::vector<Pair<T>> roots_of_unity(int64_t order) {
  const int64_t stretch = order % 4 == 0 ? order / 4 : order;
  const auto few = static_cast<int64_t>(std::sqrt(static_cast<double>(stretch)));
  std::vector<Pair<double>> fine(few);
  for (int64_t k = 0; k < few; ++k) fine[k] = root_of_unity(k, order);
  std::vector<Pair<T>> roots(order);
  for (int64_t first = 0; first < stretch; first += few) {
    runtime::check_interrupt();
    const Pair<double> coarse = root_of_unity(first, order);
    for (int64_t k = first; k < std::min(first + few, stretch); ++k) {
      const Pair<double> z = coarse * fine[k - first];
      roots[k] = {static_cast<T>(z.real), static_cast<T>(z.imaginary)};
    }
  }
  for (int64_t k = stretch; k < order; ++k)
    roots[k] = {roots[k - stretch].imaginary, -roots[k - stretch].real};
  return roots;
}

// Some signals side by side, as [part][sample][signal], and as much room again.
template <class T>
struct Signals {
  Signals(int64_t length, int64_t count, runtime::Scratch& scratch) : count(count) {
    const int64_t size = round_up(length * count, kCacheLine) + kCacheLine;
    for (T** each : {parts, spare}) {
      each[0] = reinterpret_cast<T*>(scratch.take(static_cast<size_t>(2 * size) * sizeof(T)));
      each[1] = each[0] + size;
    }
  }

  void exchange_parts() { std::swap(parts[0], parts[1]); }
  void clear(int part, int64_t first, int64_t end) {
    std::fill(parts[part] + first * count, parts[part] + end * count, T{0});
  }
  void multiply(const std::vector<Pair<T>>& factors) {
    for (size_t k = 0; k < factors.size(); ++k) {
      const Pair<T> factor = factors[k];
      T *real = parts[0] + k * count, *imaginary = parts[1] + k * count;
      for (int64_t i = 0; i < count; ++i) {
        const Pair<T> z = Pair<T>{real[i], imaginary[i]} * factor;
        real[i] = z.real, imaginary[i] = z.imaginary;
      }
    }
  }
  // The spare room in the caller's order of samples and parts, so that one transposition reaches it.
  View staged(const View& like) const {
    constexpr int64_t kSize = sizeof(T);
    return {reinterpret_cast<byte*>(std::min(spare[0], spare[1])),
            like.type,
            like.shape,
            {0, 0, kSize, like.shape[kPart] * count * kSize, count * kSize}};
  }

  int64_t count;
  T *parts[2], *spare[2];
};

template <class T>
class Transform {
 public:
  Transform(const Fourier& call, const kernels::KernelTable& table, const kernels::FloatKernels& kernels)
      : call_(call),
        table_(table),
        kernels_(kernels),
        length_(call.length),
        working_(working_length(length_)),
        roots_(roots_of_unity<T>(working_)) {
    if (working_ != length_) make_chirp();
  }

  void run() const {
    View x = call_.x.slice(kSample, 0,
                           std::min(call_.x.shape[kSample], call_.is_half ? length_ / 2 + 1 : length_));
    View out = call_.out;
    for (View* view : {&x, &out}) {
      if (view->shape[kSignal] >= std::min<int64_t>(view->shape[kDepth], kernels::kMaxLanes)) continue;
      std::swap(view->shape[kDepth], view->shape[kSignal]);
      std::swap(view->strides[kDepth], view->strides[kSignal]);
    }
    // Whole vectors of signals: as many as stay in L1 if they are short, and fewer than one if they are huge.
    constexpr int64_t kFewSamples = 1024, kMostSamples = 1 << 18;
    const int64_t most = std::min(whole_units(kFewSamples / working_, kernels::kMaxLanes),
                                  std::max<int64_t>(kMostSamples / working_, 1));
    const int64_t signals = x.shape[kSignal], blocks = divide_up(signals, most);
    const double work = 32 * static_cast<double>(x.shape[kDepth] * signals) * static_cast<double>(working_);
    runtime::parallel_for(x.shape[kDepth] * blocks, threads_for(work), [&](int64_t task) {
      const int64_t first = take_digit(task, blocks) * most, count = std::min(most, signals - first);
      runtime::Scratch scratch;
      Signals<T> block(working_, count, scratch);
      read(x.slice(kDepth, task, 1).slice(kSignal, first, count), block);
      if (call_.inverse) block.exchange_parts();
      working_ == length_ ? run_passes(block) : convolve_with_chirp(block);
      if (call_.inverse) block.exchange_parts();
      write(block, out.slice(kDepth, task, 1).slice(kSignal, first, count));
    });
  }

 private:
  void run_passes(Signals<T>& block) const {
    const auto bytes = [](T* values) { return reinterpret_cast<byte*>(values); };
    int64_t groups = working_, done = 1;
    for (const int radix : kRadices) {
      for (; groups % radix == 0; done *= radix) {
        runtime::check_interrupt();
        groups /= radix;
        kernels_.fourier_pass({{bytes(block.parts[0]), bytes(block.parts[1])},
                               {bytes(block.spare[0]), bytes(block.spare[1])},
                               radix,
                               groups,
                               done * block.count,
                               reinterpret_cast<const byte*>(roots_.data()),
                               done});
        std::swap(block.parts, block.spare);
      }
    }
  }

  void make_chirp() {
    const std::vector<Pair<T>> roots = roots_of_unity<T>(2 * length_);
    runtime::Scratch scratch;
    Signals<T> filter(working_, 1, scratch);
    for (const int part : {0, 1}) filter.clear(part, 0, working_);
    for (int64_t k = 0, square = 0; k < length_; square = (square + 2 * k + 1) % (2 * length_), ++k) {
      chirp_.push_back(roots[square]);
      for (const int64_t at : {k, k ? working_ - k : 0})
        filter.parts[0][at] = roots[square].real, filter.parts[1][at] = -roots[square].imaginary;
    }
    run_passes(filter);
    const auto divisor = static_cast<T>(working_);
    for (int64_t k = 0; k < working_; ++k)
      filter_.push_back({filter.parts[0][k] / divisor, filter.parts[1][k] / divisor});
  }

  void convolve_with_chirp(Signals<T>& block) const {
    block.multiply(chirp_);
    run_passes(block);
    block.multiply(filter_);
    block.exchange_parts();
    run_passes(block);
    block.exchange_parts();
    block.multiply(chirp_);
  }

  // A real signal's spectrum is real at both ends of its first half, whatever the rounding.
  void make_ends_real(Signals<T>& block) const {
    block.clear(1, 0, 1);
    if (length_ % 2 == 0) block.clear(1, length_ / 2, length_ / 2 + 1);
  }

  void read(const View& x, Signals<T>& block) const {
    const int64_t samples = x.shape[kSample], parts = x.shape[kPart], count = block.count;
    const View staged = block.staged(x);
    if (samples > 0) copy(table_, x, staged);
    const T* from = reinterpret_cast<const T*>(staged.data);
    for (int64_t k = 0; k < samples; ++k) {
      const T factor = call_.window ? reinterpret_cast<const T*>(call_.window)[k] : 1;
      for (int part = 0; part < parts; ++part, from += count) {
        T* to = block.parts[part] + k * count;
        for (int64_t i = 0; i < count; ++i) to[i] = from[i] * factor;
      }
    }
    for (const int part : {0, 1}) block.clear(part, part < parts ? samples : 0, working_);
    if (!call_.is_half) return;
    make_ends_real(block);
    for (int64_t k = 1; 2 * k < length_; ++k) {
      for (int64_t i = 0; i < count; ++i) {
        block.parts[0][(length_ - k) * count + i] = block.parts[0][k * count + i];
        block.parts[1][(length_ - k) * count + i] = -block.parts[1][k * count + i];
      }
    }
  }

  static void replace_zeros(Signals<T>& block, int64_t samples) {
    constexpr T kShare = std::numeric_limits<T>::epsilon() * std::numeric_limits<T>::epsilon();
    const int64_t count = block.count;
    T *const real = block.parts[0], *const imaginary = block.parts[1], *const least = block.spare[0];
    std::fill_n(least, count, T{0});
    for (int64_t at = 0; at < samples * count; at += count) {
      for (int64_t i = 0; i < count; ++i) least[i] += std::abs(real[at + i]) + std::abs(imaginary[at + i]);
    }
    for (int64_t i = 0; i < count; ++i) least[i] = std::min(least[i], std::numeric_limits<T>::max()) * kShare;
    for (int64_t at = 0; at < samples * count; at += count) {
      for (int64_t i = 0; i < count; ++i) {
        const T x = real[at + i], y = imaginary[at + i], other = least[i];
        real[at + i] = x == 0 ? other : x, imaginary[at + i] = y == 0 ? other : y;
      }
    }
  }

  void write(Signals<T>& block, const View& out) const {
    if (call_.x.shape[kPart] == 1) make_ends_real(block);
    if (call_.avoids_zeros) replace_zeros(block, out.shape[kSample]);
    const View staged = block.staged(out);
    const T factor = call_.inverse ? 1 / static_cast<T>(length_) : 1;
    const int64_t count = block.count;
    T* to = reinterpret_cast<T*>(staged.data);
    for (int64_t k = 0; k < out.shape[kSample]; ++k) {
      for (int part = 0; part < out.shape[kPart]; ++part, to += count) {
        const T* from = block.parts[part] + k * count;
        for (int64_t i = 0; i < count; ++i) to[i] = from[i] * factor;
      }
    }
    copy(table_, staged, out);
  }

  const Fourier& call_;
  const kernels::KernelTable& table_;
  const kernels::FloatKernels& kernels_;
  const int64_t length_, working_;
  const std::vector<Pair<T>> roots_;
  std::vector<Pair<T>> chirp_, filter_;  // The filter is the spectrum of the chirp's conjugate.
};

}  // namespace

void transform(const Fourier& call) {
  if (call.out.size() == 0) return;
  const kernels::KernelTable& table = runtime::active_kernels();
  if (call.out.type == DType::f64) return Transform<double>(call, table, table.f64).run();
  Transform<float>(call, table, table.f32).run();
}

}  // namespace uif::ops
