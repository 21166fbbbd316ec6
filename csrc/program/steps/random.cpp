// Random numbers. Each is a hash of the seed, of how often its step has run and of its own place, so threads
// share no state and their count changes nothing.
#include <atomic>
#include <cmath>
#include <limits>

#include "program/arithmetic.h"
#include "program/indices.h"
#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

using ops::tensor::in_turn;
using ops::tensor::split;
using std::uint64_t;

constexpr int64_t kCost = 8;  // of a number, in elements moved

// The SplitMix64 generator of Steele, Lea and Flood, whose n-th output needs none of those before.
struct Stream {
  uint64_t key;

  uint64_t bits(int64_t n) const {
    uint64_t z = key + (static_cast<uint64_t>(n) + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }
  // From 0 to less than 1.
  template <class T>
  T fraction(int64_t n) const {
    constexpr int kDigits = std::numeric_limits<T>::digits;
    return static_cast<T>(static_cast<int64_t>(bits(n) >> (64 - kDigits))) / T(int64_t{1} << kDigits);
  }
};

// Gives each run of a step a stream of its own.
class Source {
 public:
  explicit Source(const Parameter& p) : seeds_{Stream{static_cast<uint64_t>(p["seed"].integer())}.bits(0)} {}

  // A rehearsal draws nothing: it would use up a stream, and decide sizes that a run then would not have.
  template <class Fill>
  void draw(Run& run, Tensor& out, const Fill& fill) const {
    if (run.rehearses()) out.base = nullptr;
    run.launch("", [&] {
      if (!run.rehearses()) fill(Stream{seeds_.bits((*runs_)++)});
    });
  }

 private:
  Stream seeds_;
  std::shared_ptr<std::atomic<int64_t>> runs_ = std::make_shared<std::atomic<int64_t>>(0);
};

template <class T>
void fill_uniform(Stream stream, T* out, int64_t count, double low, double high) {
  const T top = std::nextafter(static_cast<T>(high), static_cast<T>(low));
  split(count, count, [=](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      const T value = static_cast<T>(low + (high - low) * stream.fraction<T>(i));
      out[i] = value == static_cast<T>(high) ? top : value;
    }
  });
}

// Box and Muller's transform, which gives a pair at a time.
template <class T>
void fill_normal(Stream stream, T* out, int64_t count, double mean, double scale) {
  split((count + 1) / 2, count * kCost, [=](int64_t first, int64_t end) {
    for (int64_t i = 2 * first; i < 2 * end; i += 2) {
      const T radius = T(scale) * std::sqrt(-2 * std::log(static_cast<T>(1 - stream.fraction<double>(i))));
      const T angle = T(6.283185307179586) * stream.fraction<T>(i + 1);
      const T cosine = std::cos(angle), sine = std::sin(angle);
      out[i] = T(mean) + radius * cosine;
      if (i + 1 < count) out[i + 1] = T(mean) + radius * sine;
    }
  });
}

// Without a shape, it takes its input's. "first" and "second" are the bounds, or the mean and the scale.
const Kind kRandom("random", [](const Parameter& p) -> Work {
  const Type type = p["dtype"].get<Type>();
  const std::optional<Sizes> shape = p["shape"] ? std::optional(p["shape"].integers()) : std::nullopt;
  const double a = p["first"].real(), b = p["second"].real();
  return [=, source = Source(p), is_normal = p["is_normal"].flag()](Run& run) {
    if (type != Type::f32 && type != Type::f64) fail({"it cannot draw ", type}, Failure::of_types);
    Tensor out = run.allocate(Role::dense_result, type, shape ? *shape : run.input(0).shape);
    source.draw(run, out, [&](Stream stream) {
      if (type == Type::f32)
        return (is_normal ? fill_normal<float> : fill_uniform<float>)(stream, out.as<float>(), out.size(), a,
                                                                      b);
      (is_normal ? fill_normal<double> : fill_uniform<double>)(stream, out.as<double>(), out.size(), a, b);
    });
    run.give(std::move(out));
  };
});

// The running sums of the weights that the log-probabilities stand for.
void sum_weights(const double* logits, std::vector<double>& sums) {
  const auto classes = static_cast<int64_t>(sums.size());
  double largest = -HUGE_VAL, total = 0;
  in_turn(0, classes, [&](int64_t i) { largest = std::max(largest, logits[i]); });
  in_turn(0, classes, [&](int64_t i) { sums.data()[i] = total += std::exp(logits[i] - largest); });
  if (!(total >= 1)) fail({"each row needs a finite log-probability, and none may be NaN or +inf"});
}

const Kind kMultinomial("multinomial", [](const Parameter& p) -> Work {
  return [source = Source(p), type = p["dtype"].get<Type>(), samples = p["samples"].integer()](Run& run) {
    const Tensor& x = run.input(0);
    if (!is_real(x.type)) fail({"log-probabilities must be floats, not ", x.type}, Failure::of_types);
    if (x.rank() != 2) fail({"expected a batch and classes, not the shape ", x.shape});
    const Tensor logits = contiguous(run, cast(run, Role::temporary, x, Type::f64));
    Tensor out = run.allocate(Role::dense_result, Type::i64, {x.shape[0], samples});
    source.draw(run, out, [&](Stream stream) {
      split(x.shape[0], (x.size() + out.size()) * kCost, [&](int64_t first, int64_t end) {
        std::vector<double> sums(static_cast<size_t>(x.shape[1]));
        for (int64_t row = first; row < end; ++row) {
          sum_weights(logits.as<double>() + row * x.shape[1], sums);
          in_turn(row * samples, (row + 1) * samples, [&](int64_t i) {
            const double point = stream.fraction<double>(i) * sums.back();
            out.as<int64_t>()[i] = std::upper_bound(sums.begin(), sums.end() - 1, point) - sums.begin();
          });
        }
      });
    });
    if (type == Type::i64) return run.give(std::move(out));
    run.give(out.is_known() ? cast(run, Role::dense_result, out, type)
                            : Tensor::dense(type, out.shape, plain_order(2)));
  };
});

}  // namespace
}  // namespace uif::program
